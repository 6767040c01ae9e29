"""Time each way to pad one matmul against the one that it has."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from ..errors import CompileError
from ..gate.schema.audits import Audited, Timed, Tried
from ..inductor.capture.records import Layout
from ..inductor.pin import single_matmul
from ..numerics.exactness import full_precision_sums
from ..rules import plans
from ..rules.plans import Choice
from ..tensors import fills
from ..tensors.layouts import Geometry, plan
from ..timing.lock import Use
from ..timing.timer import Timer
from .run_matmuls import DistinctMatmul

# A smaller gain may not survive the matmul's neighbours.
_LEAST_SPEEDUP, _LEAST_GAIN_US = 1.015, 1.0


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
    distinct: DistinctMatmul, timer: Timer, config: Mapping[str, Any], started: float
) -> Audited:
    row = distinct.untimed()
    try:
        with within_memory(), torch.no_grad(), torch.autocast(timer.device.type, enabled=False):
            row = _PlanSearch(distinct, timer, config).completed(row)
    except Untimed as why:
        row = replace(row, skipped=str(why))
    return replace(row, seconds=round(time.perf_counter() - started, 2))


class _PlanSearch:
    def __init__(self, distinct: DistinctMatmul, timer: Timer, config: Mapping[str, Any]) -> None:
        self._distinct, self._matmul = distinct, distinct.first
        self._timer, self._config = timer, config
        self._operands = self._allocated(distinct.operands)
        self._default = self._compiled(distinct.choice, keep_strides=not distinct.leaks_strides)

    def completed(self, row: Audited) -> Audited:
        distinct = self._distinct
        others = plans.choices(distinct.signature, self._matmul.misalignment)
        tried = [self._tried(choice) for choice in others if choice != distinct.choice]
        clear = [(each.timed.speedup, each) for each in tried if each.timed and _wins(each.timed)]
        best = max(clear, key=lambda pair: pair[0])[1] if clear else None
        return replace(row, tried=tuple(tried), best=best, aligned=self._aligned(row))

    def _tried(self, choice: Choice) -> Tried:
        try:
            with within_memory():
                call = self._compiled(choice, keep_strides=True)
                if not self._is_right(call):
                    return Tried(*choice, skipped="its values are wrong")
                return Tried(*choice, timed=timed(self._timer, self._default, call))
        except Untimed as why:
            return Tried(*choice, skipped=str(why))

    def _compiled(self, choice: Choice, keep_strides: bool) -> Callable[[], torch.Tensor]:
        keep_strides &= self._matmul.exposed
        with self._timer.lock.holding(Use.NONE), self._timer.warming():
            return single_matmul.compiled(
                self._matmul.op, self._operands, choice, keep_strides, self._config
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
        m, k, n = row.aligned_shape
        batch = () if row.batch is None else (row.batch,)
        layouts = [((n,), (1,))] * (row.op == "addmm") + [
            dense((*batch, *size), order)
            for size, order in zip(((m, k), (k, n)), row.layouts, strict=True)
        ]
        with contextlib.suppress(Untimed), within_memory():
            call = functools.partial(getattr(torch, row.op), *self._allocated(layouts))
            return timed(self._timer, self._default, call)
        return None

    def _allocated(self, layouts: Sequence[Layout]) -> list[torch.Tensor]:
        dtype, device = self._matmul.dtype, self._timer.device
        tensors = [torch.empty_strided(*each, dtype=dtype, device=device) for each in layouts]
        _fill(tensors, "normal")
        return tensors


def dense(size: tuple[int, ...], order: str) -> Layout:
    return size, plan(size, None, order, offset=0, itemsize=1).stride


def _fill(tensors: Sequence[torch.Tensor], values: str) -> None:
    for seed, tensor in enumerate(tensors):
        span = (Geometry(tuple(tensor.shape), tensor.stride(), 0).span,)
        drawn = fills.draw(span, tensor.dtype, tensor.device, values, seed)
        tensor.as_strided(span, (1,)).copy_(drawn)


def _wins(timing: Timed) -> bool:
    return timing.interval[0] > _LEAST_SPEEDUP and timing.gain_us > _LEAST_GAIN_US
