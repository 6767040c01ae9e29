"""Measure the host's work, the gaps between kernels and the copies, and fit their rates."""

import collections
import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.stats import trim_mean

from .._torch import autotuning, dynamo
from ..compile.program import Program, running
from ..compile.targets import target
from ..cost.price import host
from ..timing import meters
from ..timing.lock import GpuLock
from .host_workloads import HOST_WORKLOADS, TIGHT_LOOPS, HostWorkload
from .readings import HostReading

_ROUNDS, _CALLS_IN_A_ROUND = 40, 4  # few enough that the queue of launches never fills
_WAIT_CYCLES = 60_000_000  # about 30 ms, in which the host queues a chain of kernels
_CHAIN = 100
_TRIMMED_SHARE = 0.1  # A shared host switches between two speeds, so a median would jump.
_TIGHT_LOOP_WEIGHT = 0.15


class HostTimer:
    """The microbenchmarks of the host, warm and counted."""

    def __init__(self, program: Program) -> None:
        self._workloads, self._counts = {}, {}
        for name, build in HOST_WORKLOADS.items():
            self._workloads[name] = build()
            self._counts[name] = program.warm_up(self._workloads[name])[1].counted.counts

    def time_round(self) -> list[float]:
        return [_launch_us(each) for each in self._workloads.values()]

    def readings(self, rounds: Sequence[Sequence[float]]) -> list[HostReading]:
        """Return each microbenchmark's work and mean time, and time the copies and the gaps.

        Time no round after this: it runs the profiler, which slows all later launches.
        """
        readings, times = [], trim_mean(rounds, _TRIMMED_SHARE).tolist()
        for name, time_us in zip(self._workloads, times, strict=True):
            weight = _TIGHT_LOOP_WEIGHT if name in TIGHT_LOOPS else 1.0
            readings.append(HostReading(name, self._work(name), time_us, weight))
        return [*readings, *_copies(), *_gaps()]

    def _work(self, name: str) -> dict[str, float]:
        counts, work = self._counts[name], collections.Counter[str]()
        for event in counts.events:
            work.update(host.work_of(event, counts.kernels))
        is_replayed = any(event.kind == "replayed" for event in counts.events)
        further = 0 if is_replayed else _launches(self._workloads[name]) - len(counts.kernels)
        if further > 0:
            work[host.FURTHER_LAUNCH] = further
        return dict(work)


@contextlib.contextmanager
def host_timer() -> Iterator[HostTimer]:
    limit = dynamo.PATCH_DYNAMO_CONFIG.get()(recompile_limit=len(HOST_WORKLOADS))
    with limit, running(target("cuda"), GpuLock()) as program:
        yield HostTimer(program)


def measure_host() -> list[HostReading]:
    with host_timer() as timer:
        return timer.readings([timer.time_round() for _ in range(_ROUNDS)])


def fit_host(readings: Sequence[HostReading]) -> dict[str, float]:
    """Return the rates, none negative, with the least squares of the weighted relative errors."""
    names = sorted({name for each in readings for name in each.work})
    shares = np.array(
        [[each.work.get(name, 0) / each.time_us for name in names] for each in readings]
    )
    weights = np.array([each.weight for each in readings])
    rates, _ = nnls(shares * weights[:, None], weights)
    return {name: float(f"{rate:.3g}") for name, rate in zip(names, rates, strict=True)}


def _launch_us(workload: HostWorkload) -> float:
    workload()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(_CALLS_IN_A_ROUND):
        workload()
    return 1e6 * (time.perf_counter() - started) / _CALLS_IN_A_ROUND


def _launches(workload: HostWorkload) -> int:
    """Count the kernels that really run. Reading a value back is part of its sync."""
    with meters.profiling() as events:
        workload()
        torch.cuda.synchronize()
    return sum(meters.is_kernel(each) and "DtoH" not in each.name() for each in events)


def _queued_us(launch: Callable[[], object], is_queued: bool = True) -> float:
    """Time some launches on the GPU. If queued, the host makes them all before the first runs."""
    times = []
    for _ in range(9):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        if is_queued:
            autotuning.SLEEP.get()(_WAIT_CYCLES)
        start.record()
        launch()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times))


def _copies() -> Iterator[HostReading]:
    for memory, size in [("pinned", 1 << 10), ("pinned", 1 << 24), ("pageable", 1 << 24)]:
        source = torch.ones(size, dtype=torch.uint8, pin_memory=memory == "pinned")
        copy = functools.partial(source.to, "cuda", non_blocking=True)
        work = {"copy": 1, f"{memory} megabyte": size / 1e6}
        yield HostReading(f"{memory} {size}", work, _queued_us(copy, memory == "pinned"))


def _gaps() -> Iterator[HostReading]:
    """Take the kernels' own times from the time of a chain of them."""
    x = torch.zeros(1024, 1024, device="cuda", dtype=torch.bfloat16)

    def chain() -> None:
        for _ in range(_CHAIN // 2):
            (x @ x).relu()

    chain()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        chain()
    totals_us = {"gap": _queued_us(chain), "replayed gap": _queued_us(graph.replay)}
    for name, launch in [("gap", chain), ("replayed gap", graph.replay)]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            autotuning.SLEEP.get()(_WAIT_CYCLES)
            launch()
            torch.cuda.synchronize()
        kernels = sorted(
            each.device_time for each in profile.events() if each.device_type.name == "CUDA"
        )
        gaps_us = totals_us[name] - sum(kernels[:-1])  # without the one that waits
        yield HostReading(name, {name: _CHAIN}, max(gaps_us, 1.0))
