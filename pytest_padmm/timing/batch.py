"""Measure some functions once: rounds of calls, in a new random order each."""

import collections
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from . import meters
from .blocking_kernel import BlockingKernel
from .l2_flush import L2Flush, Workload
from .meters import KernelRecord, LostRecords, NoProfiler
from .methods import Method

T = TypeVar("T")
_WARM_UP_ROUNDS = 2
_ROUNDS_FOR_NAMES = 1
_ATTEMPTS = 3
_NAME_LENGTH = 120
_EMPTY_US = 0.5  # two events with a kernel between them are further apart than that


@dataclass(frozen=True)
class Pace:
    rounds: int
    rest_s: float  # after each call
    wait_s: float  # how long a call's kernels are held back, where they are queued


@dataclass(frozen=True)
class Arm:
    """One function's part of a batch."""

    samples_us: tuple[float, ...]
    kernels_us: dict[str, float]
    traced: Sequence[list[KernelRecord]]

    def times_us(self, names: frozenset[str]) -> tuple[float, ...]:
        """Of some kernels, in each traced call."""
        chosen = ([each for each in call if each.name in names] for call in self.traced)
        return tuple(map(meters.kernel_sum_us, chosen))


class Batch:
    def __init__(
        self,
        calls: Sequence[Workload],
        method: Method,
        pace: Pace,
        device: torch.device,
        shuffler: random.Random,
    ) -> None:
        self._method, self._pace, self._device = method, pace, device
        self._arms = len(calls)
        self._skipped = _WARM_UP_ROUNDS * self._arms
        rounds = range(_WARM_UP_ROUNDS + pace.rounds)
        self._order = [
            arm for _ in rounds for arm in shuffler.sample(range(self._arms), self._arms)
        ]
        self._calls = [calls[arm] for arm in self._order]
        self._flush = L2Flush(device, method.l2 == "cold", pace.rest_s)
        self._blocker: BlockingKernel | None = None

    @property
    def stalled(self) -> bool:
        return self._flush.stalled

    @property
    def clock_mhz(self) -> float | None:
        return self._blocker.clock_mhz(self._skipped) if self._blocker else None

    def profiled(self) -> list[Arm]:
        """Raises `NoProfiler` where that cannot be done."""
        if self._method.measure == "end_to_end":  # tracing slows the host, so it is done apart
            traced = self._trace(self._calls[: self._skipped + _ROUNDS_FOR_NAMES * self._arms])
            return self._series(meters.host_times_us(self._flush, self._calls), traced)
        traced = self._trace(self._calls)
        meter = meters.kernel_sum_us if self._method.measure == "kernel" else meters.span_us
        return self._series([meter(kernels) for kernels in traced], traced)

    def unprofiled(self) -> list[Arm]:
        empty = min(
            meters.event_times_us(self._flush, [lambda: None] * 5, self._new_blocker(5, True))
        )
        blocker = self._new_blocker(len(self._calls), self._method.measure != "span")
        series = self._series(meters.event_times_us(self._flush, self._calls, blocker), [])
        if any(statistics.median(each.samples_us) < empty + _EMPTY_US for each in series):
            raise meters.nothing_ran()
        if self._method.measure == "end_to_end":
            self._blocker = None
            return self._series(meters.host_times_us(self._flush, self._calls), [])
        return series

    def _new_blocker(self, capacity: int, wanted: bool) -> BlockingKernel | None:
        self._blocker = (
            BlockingKernel(self._device, capacity, self._pace.wait_s) if wanted else None
        )
        return self._blocker

    def _trace(self, calls: Sequence[Workload]) -> list[list[KernelRecord]]:
        # Interleaving already cancels what queuing and counting the clock are for.
        held_back = self._method.measure == "kernel" and self._arms == 1
        lost = NoProfiler("the profiler saw no kernel in some calls")
        for _ in range(_ATTEMPTS):
            blocker = self._new_blocker(len(calls), held_back)
            try:
                traced = meters.trace(self._flush, meters.queued(calls, blocker))
            except LostRecords as error:
                lost = error
                continue
            if all(traced):
                return traced
            if not all(any(self._of(arm, traced)) for arm in range(self._arms)):
                raise meters.nothing_ran()
        raise lost

    def _of(self, arm: int, results: Sequence[T]) -> list[T]:
        made = zip(self._order, results, strict=False)
        return [result for which, result in made if which == arm][_WARM_UP_ROUNDS:]

    def _series(self, times: Sequence[float], traced: Sequence[list[KernelRecord]]) -> list[Arm]:
        return [
            Arm(tuple(self._of(arm, times)), _shares(self._of(arm, traced)), self._of(arm, traced))
            for arm in range(self._arms)
        ]


def _shares(calls: Sequence[list[KernelRecord]]) -> dict[str, float]:
    shares: dict[str, float] = collections.defaultdict(float)
    for kernels in calls:
        for kernel in kernels:
            shares[kernel.name[:_NAME_LENGTH]] += kernel.duration_ns / 1000 / len(calls)
    return dict(shares)
