"""Measure calls by the durations of their kernels, each call starting from a flushed L2."""

import collections
import itertools
import random
import time
import warnings
from collections.abc import Callable, Sequence

import torch
from torch.profiler import ProfilerActivity, profile

from ..errors import TimingError
from .lock import GpuLock, Use
from .samples import Measurement

# Stored with each latency. Change it with anything below that moves a median.
METHOD = "kernel-sum/cold-l2/1"
_ROUNDS = 30
_WARM_UP_ROUNDS = 3
# The card rests this many times as long as it worked, which keeps it off its power limit.
_REST = 2.0
_ATTEMPTS = 3
_NAME_LENGTH = 120
# Filling this dtype is a kernel that hardly anything else runs, so it also separates the calls.
_FLUSH_DTYPE = torch.complex128
_FLUSH_KERNEL = "FillFunctor<c10::complex<double>"

Call = Callable[[], object]
_Kernels = list[tuple[str, int]]  # name, nanoseconds


def measure(calls: Sequence[Call], device: torch.device, lock: GpuLock) -> list[Measurement]:
    """Time each call, taking them in a new random order in every round."""
    shuffler = random.Random(0)
    rounds = _WARM_UP_ROUNDS + _ROUNDS
    order = [arm for _ in range(rounds) for arm in shuffler.sample(range(len(calls)), len(calls))]
    with torch.random.fork_rng([device]):
        for call in calls:  # compiling and autotuning stay out of the trace
            call()
        with lock.holding(Use.ALONE):
            traced = _complete_trace([calls[arm] for arm in order], device)

    kept = list(zip(order, traced, strict=True))[_WARM_UP_ROUNDS * len(calls) :]
    return [
        _measurement([kernels for arm, kernels in kept if arm == wanted])
        for wanted in range(len(calls))
    ]


def _measurement(calls: list[_Kernels]) -> Measurement:
    if not all(calls):
        raise TimingError("the function ran nothing on the GPU, so there is nothing to time")
    samples = tuple(sum(ns for _, ns in kernels) / 1000 for kernels in calls)
    shares: dict[str, float] = collections.defaultdict(float)
    for name, ns in itertools.chain.from_iterable(calls):
        shares[name[:_NAME_LENGTH]] += ns / 1000 / len(calls)
    return Measurement(samples, dict(shares), METHOD)


def _complete_trace(calls: list[Call], device: torch.device) -> list[_Kernels]:
    for _ in range(_ATTEMPTS):  # the profiler now and then loses records
        traced = _trace(calls, device)
        if len(traced) == len(calls):
            return traced
    raise TimingError(
        f"the profiler saw {len(traced)} of {len(calls)} calls: another profiler may be "
        "active, CUPTI may be missing, or the function fills a complex128 tensor"
    )


def _trace(calls: list[Call], device: torch.device) -> list[_Kernels]:
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    flush = torch.empty(2 * cache_bytes // _FLUSH_DTYPE.itemsize, dtype=_FLUSH_DTYPE, device=device)
    torch.cuda.synchronize(device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            for call in calls:
                start = time.perf_counter()
                flush.fill_(1)
                call()
                torch.cuda.synchronize(device)
                time.sleep(_REST * (time.perf_counter() - start))

    assert profiler.profiler is not None
    events = [
        event
        for event in profiler.profiler.kineto_results.events()
        if event.device_type().name == "CUDA" and not event.is_user_annotation()
    ]
    traced: list[_Kernels] = []
    for event in sorted(events, key=lambda event: event.start_ns()):
        if _FLUSH_KERNEL in event.name():
            traced.append([])
        elif traced:
            traced[-1].append((event.name(), event.duration_ns()))
    return traced
