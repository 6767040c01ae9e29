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
from .blocking_kernel import Queue
from .l2_flush import Call, Rig


class Kernel(NamedTuple):
    start_ns: int
    duration_ns: int
    name: str


class NoProfiler(Exception):
    """The profiler gives no usable trace. The text says why."""


class LostRecords(NoProfiler):
    """It happens now and then, so another try may work."""


def trace(rig: Rig, calls: Sequence[Call]) -> list[list[Kernel]]:
    """The kernels, copies and fills of each call, on any stream."""
    rig.wait()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            rig.play(calls)

    assert profiler.profiler is not None
    kernels = [
        Kernel(event.start_ns(), event.duration_ns(), event.name())
        for event in profiler.profiler.kineto_results.events()
        if event.device_type().name == "CUDA" and not event.is_user_annotation()
    ]
    return by_call(sorted(kernels), len(calls))


def by_call(kernels: Sequence[Kernel], count: int) -> list[list[Kernel]]:
    """Part a trace at the flush kernels, of which its first is one."""
    if not kernels:
        raise NoProfiler("the profiler sees no kernels (CUPTI is missing or in use)")
    calls: list[list[Kernel]] = []
    for kernel in kernels:
        if kernel.name == kernels[0].name:
            calls.append([])
        elif kernel.name != blocking_kernel.KERNEL:
            calls[-1].append(kernel)
    if len(calls) != count or "complex" not in kernels[0].name:
        raise LostRecords(f"the profiler's trace parts into {len(calls)} calls, not {count}")
    return calls


def kernel_sum_us(kernels: Sequence[Kernel]) -> float:
    return sum(kernel.duration_ns for kernel in kernels) / 1000


def span_us(kernels: Sequence[Kernel]) -> float:
    end = max(kernel.start_ns + kernel.duration_ns for kernel in kernels)
    return (end - kernels[0].start_ns) / 1000


def event_times_us(rig: Rig, calls: Sequence[Call], line: Queue | None) -> list[float]:
    """The time between two events on the current stream, which adds about 3 us."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in calls]

    def between(call: Call, start: torch.cuda.Event, end: torch.cuda.Event) -> None:
        start.record()
        call()
        end.record()

    timed: list[Call] = [
        functools.partial(between, call, *pair) for call, pair in zip(calls, events, strict=True)
    ]
    rig.play(queued(timed, line))
    return [1000 * start.elapsed_time(end) for start, end in events]


def host_times_us(rig: Rig, calls: Sequence[Call]) -> list[float]:
    """From each call's start until the device is idle."""
    times = []

    def timed(call: Call) -> None:
        start = time.perf_counter()
        call()
        rig.wait()
        times.append((time.perf_counter() - start) * 1e6)

    rig.play([functools.partial(timed, call) for call in calls])
    return times


def queued(calls: Sequence[Call], line: Queue | None) -> Sequence[Call]:
    return [functools.partial(line.submit, call) for call in calls] if line else calls


def nothing_ran() -> TimingError:
    return TimingError("the function ran nothing on the GPU, so there is nothing to time")
