"""Time each hopeful plan for one matmul against the one that it has."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from ..cost.rates import Rates
from ..errors import CompileError
from ..gate.schema.audits import Audited, Timed, Tried
from ..gate.schema.plans import PinRange
from ..inductor.capture.records import Layout
from ..inductor.count import op_calls
from ..inductor.pin import single_matmul
from ..numerics.exactness import full_precision_sums
from ..rules.plans import Treatment
from ..tensors import fills
from ..tensors.layouts import Geometry, plan
from ..timing.lock import Use
from ..timing.timer import Timer
from . import hopeful
from .run_matmuls import DistinctMatmul

# A smaller gain may not survive the matmul's neighbours.
_LEAST_SPEEDUP, _LEAST_GAIN_US = 1.015, 1.0
# Where a dynamic size is measured, as factors on the one that was traced.
_SMALLER, _LARGER = (1 / 4, 1 / 16, 1 / 64), (4, 16)


class Untimed(Exception):
    """Something has no time that can be trusted. The text says why."""


@contextlib.contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, CompileError) as error:
        cause = getattr(error.__cause__, "inner_exception", error)
        if not isinstance(cause, torch.OutOfMemoryError):
            raise
        raise Untimed("out of memory") from None


def timed(
    timer: Timer, default: Callable[[], Any], other: Callable[[], Any], threshold: float = 3.0
) -> Timed:
    ratio = timer.compare(default, other, threshold=threshold)
    if ratio.disturbance:
        ratio = timer.compare(default, other, threshold=threshold)
    if ratio.disturbance:
        raise Untimed(ratio.disturbance)
    low, high = ratio.interval
    return Timed(ratio.reference.median_us, 1 / ratio.ratio, (1 / high, 1 / low))


def search(
    distinct: DistinctMatmul, timer: Timer, rates: Rates, config: Mapping[str, Any], started: float
) -> Audited:
    row = distinct.untimed()
    try:
        with within_memory(), torch.no_grad(), torch.autocast(timer.device.type, enabled=False):
            row = _PlanSearch(distinct, distinct.operands, timer, config).completed(row, rates)
            if row.best and (dynamic := [n for n in "mkn" if n in distinct.first.dynamic]):
                row = _with_range(row, distinct, dynamic[0], timer, config)
    except Untimed as why:
        row = replace(row, skipped=str(why))
    return replace(row, seconds=round(time.perf_counter() - started, 2))


def winners(tried: Sequence[Tried]) -> list[Tried]:
    """The plans that clearly beat Inductor's choice, the fastest first."""
    clear = [(each.timed.speedup, each) for each in tried if each.timed and _wins(each.timed)]
    return [each for _, each in sorted(clear, key=lambda pair: -pair[0])]


def _with_range(
    row: Audited, distinct: DistinctMatmul, name: Any, timer: Timer, config: Mapping[str, Any]
) -> Audited:
    """Time the best plan at smaller and larger values of a dynamic size, as long as it wins."""
    assert row.best is not None
    dim, treatment = "mkn".index(name), row.best.treatment

    def wins(size: int) -> bool:
        shape = [size if at == dim else each for at, each in enumerate(row.shape)]
        with contextlib.suppress(Untimed), within_memory():
            tried = _PlanSearch(distinct, _layouts(row, shape), timer, config).tried(treatment)
            return bool(tried.timed and _wins(tried.timed))
        return False

    def furthest(factors: Sequence[float]) -> int:
        sizes = dict.fromkeys(max(round(row.shape[dim] * each), 1) for each in factors)
        return [row.shape[dim], *itertools.takewhile(wins, sizes)][-1]

    return replace(row, range=PinRange(name, furthest(_SMALLER), furthest(_LARGER)))


class _PlanSearch:
    def __init__(
        self,
        distinct: DistinctMatmul,
        layouts: Sequence[Layout],
        timer: Timer,
        config: Mapping[str, Any],
    ) -> None:
        self._distinct, self._matmul = distinct, distinct.first
        self._timer, self._config = timer, config
        self._operands = self._allocated(layouts)
        keep_strides = self._matmul.exposed and not distinct.leaks_strides
        self._default = self._compiled(Treatment(distinct.choice), keep_strides)

    def completed(self, row: Audited, rates: Rates) -> Audited:
        distinct, aligned = self._distinct, self._aligned(row)
        tried = list(map(self.tried, hopeful.treatments(distinct, rates, op_calls.tf32()[0])))
        if aligned:
            speedup = max([1.0, *(each.timed.speedup for each in tried if each.timed)])
            best_us, aligned_us = (aligned.default_us / n for n in (speedup, aligned.speedup))
            if hopeful.template_may_win(distinct, best_us, aligned_us):
                tried.append(self.tried(Treatment(form="template")))
        best = next(iter(winners(tried)), None)
        return replace(row, tried=tuple(tried), best=best, aligned=aligned)

    def tried(self, treatment: Treatment) -> Tried:
        """A transposed result is timed with its copy into rows, which is what reading it costs."""
        untimed = Tried(*treatment.choice, form=treatment.form)
        try:
            with within_memory():
                keep_strides = self._matmul.exposed or treatment.form == "transposed"
                call = self._compiled(treatment, keep_strides)
                if not self._is_right(call):
                    return replace(untimed, skipped="its values are wrong")
                return replace(untimed, timed=timed(self._timer, self._default, call))
        except Untimed as why:
            return replace(untimed, skipped=str(why))
        except CompileError as error:
            return replace(untimed, skipped=str(error).splitlines()[0])

    def _compiled(self, treatment: Treatment, keep_strides: bool) -> Callable[[], torch.Tensor]:
        with self._timer.lock.holding(Use.NONE), self._timer.warming():
            return single_matmul.compiled(
                self._matmul.op, self._operands, treatment, keep_strides, self._config
            )

    def _is_right(self, call: Callable[[], torch.Tensor]) -> bool:
        """On small whole numbers, a sum has one right value in any order."""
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

    def _aligned(self, row: Audited) -> Timed | None:
        """The matmul as it would be if the model had the aligned sizes."""
        layouts = _layouts(row, row.aligned_shape)
        with contextlib.suppress(Untimed), within_memory():
            call = functools.partial(getattr(torch, row.op), *self._allocated(layouts))
            return timed(self._timer, self._default, call)
        return None

    def _allocated(self, layouts: Sequence[Layout]) -> list[torch.Tensor]:
        dtype, device = self._matmul.dtype, self._timer.device
        tensors = [torch.empty_strided(*each, dtype=dtype, device=device) for each in layouts]
        _fill(tensors, "normal")
        return tensors


def _layouts(row: Audited, shape: Sequence[int]) -> list[Layout]:
    """Of the row's operands at other sizes."""
    (m, k, n), batch = shape, () if row.batch is None else (row.batch,)
    pairs = zip(((m, k), (k, n)), row.layouts, strict=True)
    return [((n,), (1,))] * (row.op == "addmm") + [dense((*batch, *s), way) for s, way in pairs]


def dense(size: tuple[int, ...], order: str) -> Layout:
    return size, plan(size, None, order, offset=0, itemsize=1).stride


def _fill(tensors: Sequence[torch.Tensor], values: str) -> None:
    for seed, tensor in enumerate(tensors):
        span = (Geometry(tuple(tensor.shape), tensor.stride(), 0).span,)
        drawn = fills.draw(span, tensor.dtype, tensor.device, values, seed)
        tensor.as_strided(span, (1,)).copy_(drawn)


def _wins(timing: Timed) -> bool:
    return timing.interval[0] > _LEAST_SPEEDUP and timing.gain_us > _LEAST_GAIN_US
