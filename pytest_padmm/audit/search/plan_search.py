"""Time each candidate plan for one matmul against its current one."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from ...cost.price.rates import Rates
from ...cost.trace import op_calls
from ...errors import CompileError
from ...gate.schema.audits import AuditedMatmul, Timed, Tried
from ...matmuls.records import Layout, Matmul
from ...production.plans import rewrite
from ...rules.plans import TEMPLATE, SizeRange, Treatment
from ...rules.shapes import Dims
from ...tensors import fills
from ...tensors.layouts import Geometry
from ...timing.lock import Use
from ...timing.timer import Timer
from ...values.exactness import full_precision_sums
from ..ranking import kernels
from ..rows import decided_row
from . import candidates, single_matmul

# A smaller gain may not survive the matmul's neighbours.
_MIN_SPEEDUP, _MIN_GAIN_US = 1.015, 1.0
# Where a dynamic size is measured, as factors on the one that was traced.
_SMALLER, _LARGER = (1 / 4, 1 / 16, 1 / 64), (4, 16)


class Untimed(Exception):
    """No trustworthy time could be measured. The message says why."""


@contextlib.contextmanager
def untimed_if_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, CompileError) as error:
        cause = getattr(error.__cause__, "inner_exception", error)
        if not isinstance(cause, torch.OutOfMemoryError):
            raise
        raise Untimed("out of memory") from None


def time_against(
    timer: Timer, default: Callable[[], Any], other: Callable[[], Any], threshold: float = 3.0
) -> Timed:
    """Measure the speedup of `other`, and retry once if the GPU was disturbed."""
    ratio = timer.compare(default, other, threshold=threshold)
    if ratio.disturbance:
        ratio = timer.compare(default, other, threshold=threshold)
    if ratio.disturbance:
        raise Untimed(ratio.disturbance)
    low, high = ratio.interval
    return Timed(ratio.reference.median_us, 1 / ratio.ratio, (1 / high, 1 / low))


def search(
    matmul: Matmul, timer: Timer, rates: Rates, config: Mapping[str, Any], started: float
) -> AuditedMatmul:
    """Return a matmul's row with its plans timed, and the seconds that passed since `started`."""
    row = decided_row(matmul)
    no_autocast = torch.autocast(timer.device.type, enabled=False)
    try:
        with untimed_if_out_of_memory(), torch.no_grad(), no_autocast:
            row = _PlanSearch(matmul, matmul.lowered_operands, timer, config).try_all(row, rates)
            dynamic = [name for name in "mkn" if name in matmul.dynamic]
            if row.best and dynamic:
                row = _add_range(row, matmul, dynamic[0], timer, config)
    except Untimed as why:
        row = replace(row, skipped=str(why))
    return replace(row, seconds=round(time.perf_counter() - started, 2))


def leaks_strides(matmul: Matmul) -> bool:
    """Return whether the caller sees a result's padded strides, which a plan hides by a copy."""
    moves = rewrite.moves_strides(matmul.treatment, matmul.batch is not None)
    return moves and matmul.exposed and not matmul.pinned


def winners(tried: Sequence[Tried]) -> list[Tried]:
    """List the plans that clearly beat Inductor's choice, the fastest first."""
    clear = [(each.timed.speedup, each) for each in tried if each.timed and _wins(each.timed)]
    return [each for _, each in sorted(clear, key=lambda pair: -pair[0])]


def _add_range(
    row: AuditedMatmul, matmul: Matmul, name: Any, timer: Timer, config: Mapping[str, Any]
) -> AuditedMatmul:
    """Time the best plan at smaller and larger values of a dynamic size, as long as it wins."""
    assert row.best is not None
    dim, treatment = "mkn".index(name), row.best

    def wins(size: int) -> bool:
        m, k, n = (size if at == dim else each for at, each in enumerate(row.shape))
        with contextlib.suppress(Untimed), untimed_if_out_of_memory():
            tried = _PlanSearch(matmul, _layouts(row, (m, k, n)), timer, config).try_one(treatment)
            return bool(tried.timed and _wins(tried.timed))
        return False

    def furthest(factors: Sequence[float]) -> int:
        sizes = dict.fromkeys(max(round(row.shape[dim] * each), 1) for each in factors)
        return [row.shape[dim], *itertools.takewhile(wins, sizes)][-1]

    return replace(row, range=SizeRange(name, furthest(_SMALLER), furthest(_LARGER)))


class _PlanSearch:
    """Times treatments of a matmul on one set of operands."""

    def __init__(
        self, matmul: Matmul, layouts: Sequence[Layout], timer: Timer, config: Mapping[str, Any]
    ) -> None:
        self._matmul, self._timer, self._config = matmul, timer, config
        self._operands = self._allocate(layouts)
        keep_strides = matmul.exposed and not leaks_strides(matmul)
        self._default = self._compile(matmul.treatment, keep_strides)

    def try_all(self, row: AuditedMatmul, rates: Rates) -> AuditedMatmul:
        matmul, aligned = self._matmul, self._time_aligned(row)
        treatments = candidates.treatments(matmul, rates, op_calls.tf32()[0])
        tried = [self.try_one(each) for each in treatments]
        if aligned:
            speedup = max([1.0, *(each.timed.speedup for each in tried if each.timed)])
            best_us, aligned_us = (aligned.default_us / n for n in (speedup, aligned.speedup))
            if candidates.template_may_win(matmul, best_us, aligned_us):
                tried.append(self.try_one(TEMPLATE))
        best = next(iter(winners(tried)), None)
        return replace(row, tried=tuple(tried), best=best, aligned=aligned)

    def try_one(self, treatment: Treatment) -> Tried:
        untimed = Tried(treatment.padding, treatment.form, treatment.own_layout)
        try:
            with untimed_if_out_of_memory():
                # A transposed result is timed with its copy into rows: reading it costs as much.
                keep_strides = self._matmul.exposed or treatment.form == "transposed"
                call = self._compile(treatment, keep_strides)
                if not self._is_correct(call):
                    return replace(untimed, skipped="its values are wrong")
                return replace(untimed, timed=time_against(self._timer, self._default, call))
        except Untimed as why:
            return replace(untimed, skipped=str(why))
        except CompileError as error:
            return replace(untimed, skipped=str(error).splitlines()[0])

    def _compile(self, treatment: Treatment, keep_strides: bool) -> Callable[[], torch.Tensor]:
        with self._timer.lock.holding(Use.NONE), self._timer.warming():
            return single_matmul.compile_matmul(
                self._matmul.op, self._operands, treatment, keep_strides, self._config
            )

    def _is_correct(self, call: Callable[[], torch.Tensor]) -> bool:
        """Compare with eager on small whole numbers, whose sum is the same in any order."""
        _fill(self._operands, "exact")
        try:
            with full_precision_sums(), self._timer.warming():
                result, (*bias, left, right) = call(), self._operands
                if torch.equal(result, getattr(torch, self._matmul.op)(*self._operands)):
                    return True
                # Inductor may add the bias afterwards, which rounds twice.
                return bool(bias) and torch.equal(result, left @ right + bias[0])
        finally:
            _fill(self._operands, "normal")  # values move the GPU's power, and so its clock

    def _time_aligned(self, row: AuditedMatmul) -> Timed | None:
        """Time the matmul as it would be if the model had the aligned sizes."""
        layouts = _layouts(row, row.aligned_shape)
        with contextlib.suppress(Untimed), untimed_if_out_of_memory():
            call = functools.partial(getattr(torch, row.op), *self._allocate(layouts))
            return time_against(self._timer, self._default, call)
        return None

    def _allocate(self, layouts: Sequence[Layout]) -> list[torch.Tensor]:
        dtype, device = self._matmul.dtype, self._timer.device
        tensors = [torch.empty_strided(*each, dtype=dtype, device=device) for each in layouts]
        _fill(tensors, "normal")
        return tensors


def _layouts(row: AuditedMatmul, shape: Dims) -> list[Layout]:
    """Return the size and strides of each of the row's operands, at another shape."""
    matrices = kernels.dense_operands(row.signature._replace(shape=shape))
    bias: list[Layout] = [((shape[2],), (1,))] if row.op == "addmm" else []
    return bias + [(each.size, each.stride) for each in matrices]


def _fill(tensors: Sequence[torch.Tensor], values: str) -> None:
    for seed, tensor in enumerate(tensors):
        span = (Geometry(tuple(tensor.shape), tensor.stride(), 0).span,)
        drawn = fills.draw(span, tensor.dtype, tensor.device, values, seed)
        tensor.as_strided(span, (1,)).copy_(drawn)


def _wins(timing: Timed) -> bool:
    return timing.interval[0] > _MIN_SPEEDUP and timing.gain_us > _MIN_GAIN_US
