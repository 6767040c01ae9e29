"""Time a series of calls with the profiler, with CUDA events or with the host's clock."""

import contextlib
import functools
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from . import blocking_kernel
from .blocking_kernel import BlockingKernel
from .l2_flush import L2Flush, Workload

# The profiler may drop its first records after an idle spell, so spare flushes come first.
_LEAD_IN = 3
_NO_KINETO_LOG = "6"  # above the level of its USDT lines, which it would print at every trace


class KernelRecord(NamedTuple):
    start_ns: int
    duration_ns: int
    name: str


class NoProfiler(Exception):
    """The profiler gives no usable trace. The text says why."""


class LostRecords(NoProfiler):
    """The trace is incomplete. That happens now and then, so another try may work."""


@contextlib.contextmanager
def profiling(with_ops: bool = False) -> Iterator[list[Any]]:
    """Profile a block. The yielded list has the profiler's events once the block has ended."""
    activities = [ProfilerActivity.CUDA]
    if with_ops:
        activities.append(ProfilerActivity.CPU)
    events: list[Any] = []
    os.environ.setdefault("KINETO_LOG_LEVEL", _NO_KINETO_LOG)
    with warnings.catch_warnings(), contextlib.ExitStack() as active:
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        try:
            profiler = active.enter_context(profile(activities=activities, record_shapes=with_ops))
        except (AssertionError, RuntimeError) as error:  # as where CUPTI is missing
            raise NoProfiler(f"the profiler does not start ({error})") from None
        yield events
    assert profiler.profiler is not None
    events += profiler.profiler.kineto_results.events()


def is_kernel(event: Any) -> bool:
    return event.device_type().name == "CUDA" and not event.is_user_annotation()


def trace(flush: L2Flush, calls: Sequence[Workload]) -> list[list[KernelRecord]]:
    """Return the kernels, copies and fills of each call, on any stream."""
    flush.wait()
    with profiling() as events:
        flush.run_calls(calls, _LEAD_IN)
    kernels = [
        KernelRecord(event.start_ns(), event.duration_ns(), event.name())
        for event in filter(is_kernel, events)
    ]
    return split_by_call(sorted(kernels), len(calls))


def split_by_call(kernels: Sequence[KernelRecord], count: int) -> list[list[KernelRecord]]:
    """Split a trace at its flush kernels. The first kernel of the trace is a flush."""
    if not kernels:
        raise NoProfiler("the profiler sees no kernels (CUPTI is missing or in use)")
    calls: list[list[KernelRecord]] = []
    for kernel in kernels:
        if kernel.name == kernels[0].name:
            calls.append([])
        elif kernel.name != blocking_kernel.KERNEL:
            calls[-1].append(kernel)
    while count < len(calls) <= count + _LEAD_IN and not calls[0]:
        del calls[0]
    if len(calls) != count or "complex" not in kernels[0].name:
        raise LostRecords(f"the profiler's trace has {len(calls)} calls, not {count}")
    return calls


def kernel_sum_us(kernels: Sequence[KernelRecord]) -> float:
    return sum(kernel.duration_ns for kernel in kernels) / 1000


def span_us(kernels: Sequence[KernelRecord]) -> float:
    end = max(kernel.start_ns + kernel.duration_ns for kernel in kernels)
    return (end - kernels[0].start_ns) / 1000


def event_times_us(
    flush: L2Flush, calls: Sequence[Workload], blocker: BlockingKernel | None
) -> list[float]:
    """Time each call between two events on the current stream, which adds about 3 us."""
    starts = [torch.cuda.Event(enable_timing=True) for _ in calls]
    ends = [torch.cuda.Event(enable_timing=True) for _ in calls]

    def between(call: Workload, start: torch.cuda.Event, end: torch.cuda.Event) -> None:
        start.record()
        call()
        end.record()

    timed = [functools.partial(between, *each) for each in zip(calls, starts, ends, strict=True)]
    flush.run_calls(queue_behind(blocker, timed))
    return [1000 * start.elapsed_time(end) for start, end in zip(starts, ends, strict=True)]


def host_times_us(flush: L2Flush, calls: Sequence[Workload]) -> list[float]:
    """Time each call on the host, from its start until the device is idle."""
    times = []

    def timed(call: Workload) -> None:
        start = time.perf_counter()
        call()
        flush.wait()
        times.append((time.perf_counter() - start) * 1e6)

    flush.run_calls([functools.partial(timed, call) for call in calls])
    return times


def queue_behind(blocker: BlockingKernel | None, calls: Sequence[Workload]) -> Sequence[Workload]:
    return [functools.partial(blocker.submit, call) for call in calls] if blocker else calls
