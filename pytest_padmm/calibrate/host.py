"""Measure the host's work, the gaps between kernels and the copies, and fit their rates."""

import collections
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import nnls

from .._torch import autotuning, dynamo
from ..compile.program import running
from ..compile.targets import target
from ..cost.price import host
from ..timing import meters
from ..timing.lock import GpuLock
from .host_workloads import HOST_WORKLOADS, HostWorkload
from .readings import HostReading

_ROUNDS, _CALLS_IN_A_ROUND = 40, 4  # few enough that the queue of launches never fills
_WAIT_CYCLES = 60_000_000  # about 30 ms, in which the host queues a chain of kernels
_CHAIN = 100


def measure_host(when_ready: Callable[[], object] = lambda: None) -> list[HostReading]:
    """Time the host before the gaps, since a process launches more slowly after a profile.

    `when_ready` is called once all is compiled, and may wait for a quiet machine.
    """
    workloads, work, counted = {}, {}, {}
    limit = dynamo.PATCH_DYNAMO_CONFIG.get()(recompile_limit=len(HOST_WORKLOADS))
    with limit, running(target("cuda"), GpuLock()) as program:
        for name, build in HOST_WORKLOADS.items():
            workloads[name] = build()
            counts = program.warm_up(workloads[name])[1].counted.counts
            work[name] = collections.Counter[str]()
            if not any(event.kind == "replayed" for event in counts.events):
                counted[name] = len(counts.kernels)
            for event in counts.events:
                work[name].update(host.work_of(event, counts.kernels))
        when_ready()
        rounds = [list(map(_launch_us, workloads.values())) for _ in range(_ROUNDS)]
        for name, kernels in counted.items():
            if (further := _launches(workloads[name]) - kernels) > 0:
                work[name][host.FURTHER_LAUNCH] = further
    times = map(statistics.median, zip(*rounds, strict=True))
    readings = [
        HostReading(name, dict(work[name]), us) for name, us in zip(work, times, strict=True)
    ]
    return [*readings, *_copies(), *_gaps()]


def fit_host(readings: Sequence[HostReading]) -> dict[str, float]:
    """Return the rates, none negative, that give the least squares of the relative errors."""
    names = sorted({name for each in readings for name in each.work})
    shares = np.array(
        [[each.work.get(name, 0) / each.time_us for name in names] for each in readings]
    )
    rates, _ = nnls(shares, np.ones(len(readings)))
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
