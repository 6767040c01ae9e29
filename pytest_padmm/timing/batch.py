"""Time one batch: rounds that call each function once, in a new random order each round."""

import collections
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..errors import TimingError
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
_LEAST_KERNEL_US = 0.5  # any kernel adds more than this to the time between two events
_NOTHING_RAN = "the function ran nothing on the GPU, so there is nothing to time"


@dataclass(frozen=True)
class Pace:
    rounds: int
    rest_s: float  # after each call
    wait_s: float  # how long the blocking kernel holds back a call's kernels


@dataclass(frozen=True)
class FunctionTimes:
    """The results of one function in a batch."""

    samples_us: tuple[float, ...]
    traced: Sequence[list[KernelRecord]]  # the kernels of each traced call

    @property
    def kernels_us(self) -> dict[str, float]:
        """The mean time of each kernel in a call."""
        means: dict[str, float] = collections.defaultdict(float)
        for kernels in self.traced:
            for kernel in kernels:
                means[kernel.name[:_NAME_LENGTH]] += kernel.duration_ns / 1000 / len(self.traced)
        return dict(means)

    def times_us(self, names: frozenset[str]) -> tuple[float, ...]:
        """Return the time of the named kernels in each traced call."""
        chosen = ([each for each in call if each.name in names] for call in self.traced)
        return tuple(map(meters.kernel_sum_us, chosen))


class Batch:
    def __init__(
        self, calls: Sequence[Workload], method: Method, pace: Pace, device: torch.device
    ) -> None:
        self._measure, self._wait_s, self._device = method.measure, pace.wait_s, device
        self._functions = range(len(calls))
        self._warm_up_calls = _WARM_UP_ROUNDS * len(calls)
        shuffler = random.Random()
        self._order: list[int] = []
        for _ in range(_WARM_UP_ROUNDS + pace.rounds):
            self._order += shuffler.sample(self._functions, len(calls))
        self._calls = [calls[function] for function in self._order]
        self._flush = L2Flush(device, method.l2 == "cold", pace.rest_s)
        self._blocker: BlockingKernel | None = None

    @property
    def stalled(self) -> bool:
        return self._flush.stalled

    @property
    def clock_mhz(self) -> float | None:
        return self._blocker.clock_mhz(self._warm_up_calls) if self._blocker else None

    def time_with_profiler(self) -> list[FunctionTimes]:
        """Time the calls and name their kernels, or raise `NoProfiler`."""
        if self._measure == "end_to_end":  # tracing slows the host, so it is done separately
            count = self._warm_up_calls + _ROUNDS_FOR_NAMES * len(self._functions)
            traced = self._trace(self._calls[:count])
            return self._by_function(meters.host_times_us(self._flush, self._calls), traced)
        traced = self._trace(self._calls)
        meter = meters.kernel_sum_us if self._measure == "kernel" else meters.span_us
        return self._by_function([meter(kernels) for kernels in traced], traced)

    def time_with_events(self) -> list[FunctionTimes]:
        blocker = self._new_blocker(5, wanted=True)
        empty_us = min(meters.event_times_us(self._flush, [lambda: None] * 5, blocker))
        blocker = self._new_blocker(len(self._calls), wanted=self._measure != "span")
        times = self._by_function(meters.event_times_us(self._flush, self._calls, blocker), [])
        if any(statistics.median(each.samples_us) < empty_us + _LEAST_KERNEL_US for each in times):
            raise TimingError(_NOTHING_RAN)
        if self._measure == "end_to_end":
            self._blocker = None
            return self._by_function(meters.host_times_us(self._flush, self._calls), [])
        return times

    def _new_blocker(self, capacity: int, wanted: bool) -> BlockingKernel | None:
        self._blocker = BlockingKernel(self._device, capacity, self._wait_s) if wanted else None
        return self._blocker

    def _trace(self, calls: Sequence[Workload]) -> list[list[KernelRecord]]:
        # Interleaved functions share the host's delays and the GPU's clock, so need no blocker.
        held_back = self._measure == "kernel" and len(self._functions) == 1
        lost = NoProfiler("the profiler saw no kernel in some calls")
        for _ in range(_ATTEMPTS):
            blocker = self._new_blocker(len(calls), held_back)
            try:
                traced = meters.trace(self._flush, meters.queue_behind(blocker, calls))
            except LostRecords as error:
                lost = error
                continue
            if all(traced):
                return traced
            if not all(any(self._results_of(each, traced)) for each in self._functions):
                raise TimingError(_NOTHING_RAN)
        raise lost

    def _results_of(self, function: int, results: Sequence[T]) -> list[T]:
        """Pick one function's results from those of all calls, without its warm-up."""
        made = zip(self._order, results, strict=False)
        return [result for called, result in made if called == function][_WARM_UP_ROUNDS:]

    def _by_function(
        self, times: Sequence[float], traced: Sequence[list[KernelRecord]]
    ) -> list[FunctionTimes]:
        return [
            FunctionTimes(tuple(self._results_of(each, times)), self._results_of(each, traced))
            for each in self._functions
        ]
