"""Three clocks for a series of calls: the profiler's, CUDA events and the host's."""

import functools
import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from ..errors import TimingError
from . import blocking_kernel
from .blocking_kernel import BlockingKernel
from .l2_flush import L2Flush, Workload


class KernelRecord(NamedTuple):
    start_ns: int
    duration_ns: int
    name: str


class NoProfiler(Exception):
    """The profiler gives no usable trace. The text says why."""


class LostRecords(NoProfiler):
    """It happens now and then, so another try may work."""


def trace(flush: L2Flush, calls: Sequence[Workload]) -> list[list[KernelRecord]]:
    """The kernels, copies and fills of each call, on any stream."""
    flush.wait()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            flush.play(calls)

    assert profiler.profiler is not None
    kernels = [
        KernelRecord(event.start_ns(), event.duration_ns(), event.name())
        for event in profiler.profiler.kineto_results.events()
        if event.device_type().name == "CUDA" and not event.is_user_annotation()
    ]
    return by_call(sorted(kernels), len(calls))


def by_call(kernels: Sequence[KernelRecord], count: int) -> list[list[KernelRecord]]:
    """Part a trace at the flush kernels, of which its first is one."""
    if not kernels:
        raise NoProfiler("the profiler sees no kernels (CUPTI is missing or in use)")
    calls: list[list[KernelRecord]] = []
    for kernel in kernels:
        if kernel.name == kernels[0].name:
            calls.append([])
        elif kernel.name != blocking_kernel.KERNEL:
            calls[-1].append(kernel)
    if len(calls) != count or "complex" not in kernels[0].name:
        raise LostRecords(f"the profiler's trace parts into {len(calls)} calls, not {count}")
    return calls


def kernel_sum_us(kernels: Sequence[KernelRecord]) -> float:
    return sum(kernel.duration_ns for kernel in kernels) / 1000


def span_us(kernels: Sequence[KernelRecord]) -> float:
    end = max(kernel.start_ns + kernel.duration_ns for kernel in kernels)
    return (end - kernels[0].start_ns) / 1000


def event_times_us(
    flush: L2Flush, calls: Sequence[Workload], blocker: BlockingKernel | None
) -> list[float]:
    """The time between two events on the current stream, which adds about 3 us."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in calls]

    def between(call: Workload, start: torch.cuda.Event, end: torch.cuda.Event) -> None:
        start.record()
        call()
        end.record()

    timed: list[Workload] = [
        functools.partial(between, call, *pair) for call, pair in zip(calls, events, strict=True)
    ]
    flush.play(queued(timed, blocker))
    return [1000 * start.elapsed_time(end) for start, end in events]


def host_times_us(flush: L2Flush, calls: Sequence[Workload]) -> list[float]:
    """From each call's start until the device is idle."""
    times = []

    def timed(call: Workload) -> None:
        start = time.perf_counter()
        call()
        flush.wait()
        times.append((time.perf_counter() - start) * 1e6)

    flush.play([functools.partial(timed, call) for call in calls])
    return times


def queued(calls: Sequence[Workload], blocker: BlockingKernel | None) -> Sequence[Workload]:
    return [functools.partial(blocker.submit, call) for call in calls] if blocker else calls


def nothing_ran() -> TimingError:
    return TimingError("the function ran nothing on the GPU, so there is nothing to time")
