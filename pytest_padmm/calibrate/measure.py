"""Run the microbenchmarks on the GPU.

Most of the time goes into first calls, which compile a kernel or build a cuDNN plan. So several
processes make those side by side, wait for each other, and then measure one at a time. A fault
that ends a process loses only what that process had left to measure.
"""

import contextlib
import functools
import itertools
import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import torch

from .._torch import dynamo
from ..timing import meters
from ..timing.l2_flush import L2Flush, Workload
from . import workloads
from .cases import Microbenchmark
from .readings import CaseReading, Readings

_REPEATS = 2
_CASES_PER_TRACE = 48
_MAX_PHASES = 3
_TIMEOUT_S = 60
_MOST_CACHED_BYTES = 2 << 30
# Roughly how long a first call takes, to share the cases out evenly.
_FIRST_CALL_S = {"matmul": 0.01, "aten": 0.02, "convolution": 0.4, "compiled": 2.4, "cudnn": 1.5}
_FIRST_CALL_S |= {"flex attention": 5.0, "recurrent": 0.2}


def measure(
    cases: Sequence[Microbenchmark], workers: int, warm_up_s: float, device: str = "cuda"
) -> Readings:
    """Time the cases. Those not begun within `warm_up_s` are reported as failed."""
    started, context = time.monotonic(), multiprocessing.get_context("spawn")
    processes = []
    for share in _split(cases, workers):
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(share, device, warm_up_s, theirs))
        process.start()
        theirs.close()
        processes.append((process, ours, share))
    gpu = torch.cuda.get_device_properties(device)
    readings: list[CaseReading] = []
    try:
        deadline = time.monotonic() + warm_up_s + _TIMEOUT_S
        ready = [_receive(pipe, deadline - time.monotonic()) for _, pipe, _ in processes]
        for (process, pipe, share), is_ready in zip(processes, ready, strict=True):
            got: list[CaseReading] = []
            if is_ready:
                with contextlib.suppress(OSError):
                    pipe.send(True)
                while isinstance(more := _receive(pipe, _TIMEOUT_S), list):
                    got += more
            process.kill()
            done = [each.case for each in got]
            lost = (case for case in share if case not in done)
            readings += [*got, *(CaseReading(case, error="its process ended") for case in lost)]
    finally:
        for process, _, _ in processes:
            process.kill()
            process.join()
    seconds = round(time.monotonic() - started, 1)
    facts = (gpu.name, str(torch.__version__), gpu.L2_cache_size, gpu.multi_processor_count)
    return Readings(*facts, seconds, readings)


def _receive(pipe: Connection, timeout_s: float) -> object:
    try:
        return pipe.recv() if pipe.poll(max(timeout_s, 0)) else None
    except (EOFError, OSError):
        return None


def _split(cases: Sequence[Microbenchmark], workers: int) -> list[list[Microbenchmark]]:
    """Share out the cases in consecutive runs, so that each process loads few libraries."""
    weights = [_FIRST_CALL_S.get(each.params.get("backend", each.family), 0.05) for each in cases]
    shares: list[list[Microbenchmark]] = [[] for _ in range(workers)]
    total = sum(weights)
    for case, before in zip(cases, itertools.accumulate(weights, initial=0.0), strict=False):
        shares[int(before / total * workers)].append(case)
    return [share for share in shares if share]


def _work(cases: list[Microbenchmark], device: str, warm_up_s: float, pipe: Connection) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    flush = L2Flush(torch.device(device), cold_l2=True, rest_s=0)
    deadline = time.monotonic() + warm_up_s
    warm, failed = [], []
    dynamo.PATCH_DYNAMO_CONFIG.get()(recompile_limit=len(cases)).__enter__()
    for case in cases:
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("no time was left for its first call")
            for call in workloads.build(case, device).values():
                call()
            flush.wait()
            warm.append(case)
            if torch.cuda.memory_reserved() > _MOST_CACHED_BYTES:
                torch.cuda.empty_cache()
        except Exception as error:
            failed.append(_failure(case, error))
    with contextlib.suppress(meters.NoProfiler):  # the profiler's first start is slow too
        meters.trace(flush, [lambda: None])
    torch.cuda.empty_cache()
    pipe.send(True)
    pipe.recv()
    pipe.send(failed)
    for start in range(0, len(warm), _CASES_PER_TRACE):
        pipe.send(_read(warm[start : start + _CASES_PER_TRACE], device, flush))
    pipe.send(None)


def _failure(case: Microbenchmark, error: Exception) -> CaseReading:
    return CaseReading(case, error=f"{type(error).__name__}: {error}"[:300])


def _read(
    cases: list[Microbenchmark], device: str, flush: L2Flush, tries: int = 3
) -> list[CaseReading]:
    """Time the cases in one trace. If that fails, try each half by itself."""
    try:
        return list(_trace(cases, device, flush))
    except Exception as error:
        if not tries:
            return [_failure(case, error) for case in cases]
    halves = filter(None, (cases[::2], cases[1::2]))
    return [each for half in halves for each in _read(half, device, flush, tries - 1)]


def _scratch_bytes(call: Workload) -> int:
    torch.cuda.reset_peak_memory_stats()
    results = call()
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del results
    return scratch


def _trace(cases: list[Microbenchmark], device: str, flush: L2Flush) -> Iterator[CaseReading]:
    """Build each case inside the trace, so that only one case's tensors exist at a time."""
    current: list[Workload] = []
    names: list[list[str]] = []
    scratch: list[list[int]] = []

    def prepare(case: Microbenchmark) -> None:
        current.clear()
        phases = workloads.build(case, device)
        names.append(list(phases))
        current.extend(phases.values())
        scratch.append(list(map(_scratch_bytes, current)))

    def twice(phase: int) -> None:
        """Run cold, after the flush, and then warm."""
        if phase < len(current):
            current[phase]()
            current[phase]()

    timed = [functools.partial(twice, n) for n in range(_MAX_PHASES) for _ in range(_REPEATS)]
    calls = [call for case in cases for call in (functools.partial(prepare, case), *timed)]
    traces = iter(meters.trace(flush, calls))
    for case, phases, sizes in zip(cases, names, scratch, strict=True):
        _, *own = itertools.islice(traces, 1 + len(timed))
        for index, phase in enumerate(phases):
            repeats = own[index * _REPEATS : (index + 1) * _REPEATS]
            times = [[kernel.duration_ns / 1000 for kernel in each] for each in repeats]
            kernels = [kernel.name[:96] for kernel in repeats[-1][: len(repeats[-1]) // 2]]
            cold = [each[: len(each) // 2] for each in times]
            warm = [each[len(each) // 2 :] for each in times]
            if case.family != "compiled":  # of which alone each kernel is a sample
                kernels, cold, warm = [], _totals(cold), _totals(warm)
            launches, concurrency = len(repeats[-1]) // 2, _concurrency(repeats[-1])
            yield CaseReading(case, phase, kernels, cold, warm, sizes[index], launches, concurrency)


def _concurrency(kernels: Sequence[meters.KernelRecord]) -> float:
    """Return how many kernels run at once, on average. They are in the order of their starts."""
    busy_ns = end_ns = 0
    for start_ns, duration_ns, _ in kernels:
        busy_ns += max(start_ns + duration_ns - max(start_ns, end_ns), 0)
        end_ns = max(end_ns, start_ns + duration_ns)
    return round(1000 * meters.kernel_sum_us(kernels) / busy_ns, 2) if busy_ns else 1.0


def _totals(repeats: list[list[float]]) -> list[list[float]]:
    return [[round(sum(each), 2)] for each in repeats]
