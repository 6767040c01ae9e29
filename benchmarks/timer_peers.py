"""Measure each timer's error and duration when it compares a matmul with itself."""

import contextlib
import io
import statistics
import time

import pytest
import torch
from triton.testing import do_bench, do_bench_cudagraph

from pytest_padmm._torch import private
from pytest_padmm.compile import gpu_timer

MATMULS = [(128, 256, 128), (1024, 1024, 1024), (4096, 4096, 4096), (8192, 768, 30522)]
BENCHMARKER = private.Private("torch._inductor.runtime.benchmarking:benchmarker").get()


def matmul(m, k, n, dtype=torch.float16, transposed=False):
    a = torch.randn(m, k, dtype=dtype, device="cuda")
    b = torch.randn((n, k) if transposed else (k, n), dtype=dtype, device="cuda")
    b = b.t() if transposed else b
    return lambda: a @ b


def twice(timer):
    return lambda call: timer(call) / timer(call)


TIMERS = {
    "gpu_benchmark": lambda call: gpu_timer.timer().compare(call, call).ratio,
    "do_bench": twice(lambda call: do_bench(call, return_mode="median")),
    "do_bench_cudagraph": twice(lambda call: do_bench_cudagraph(call, return_mode="median")),
    "Inductor's benchmarker": twice(lambda call: BENCHMARKER.benchmark_gpu(call)),
}


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("shape", MATMULS, ids=str)
def test_with_pytest_benchmark(shape, side, benchmark, record_property):
    call = matmul(*shape)
    start = time.perf_counter()
    benchmark(lambda: (call(), torch.cuda.synchronize()))
    record_property("result", (shape, benchmark.stats["median"], time.perf_counter() - start))


def with_pytest_benchmark():
    results = []

    class Collector:
        def pytest_runtest_logreport(self, report):
            results.extend(value for _, value in report.user_properties if report.when == "call")

    options = ["-q", "--benchmark-max-time=0.1", "-p", "no:cacheprovider"]
    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main([__file__, *options], plugins=[Collector()])
    pairs = zip(results[0::2], results[1::2], strict=True)
    return {("pytest-benchmark", a[0]): (a[1] / b[1], a[2] + b[2]) for a, b in pairs}


def trial():
    """Return the ratio and the seconds spent, by timer and matmul."""
    results, calls = {}, {shape: matmul(*shape) for shape in MATMULS}
    for name, compare in TIMERS.items():
        compare(calls[MATMULS[0]])  # a timer's first use loads its machinery
        for shape, call in calls.items():
            call()
            torch.cuda.synchronize()
            time.sleep(0.05)  # so that it does not inherit the last one's power cap
            start = time.perf_counter()
            results[name, shape] = compare(call), time.perf_counter() - start
    return results | with_pytest_benchmark()


def report(trials):
    print(f"Worst error and median seconds for a pair, over {len(trials)} processes")
    print("| Timer |", " | ".join("x".join(map(str, shape)) for shape in MATMULS), "|")
    for name in [*TIMERS, "pytest-benchmark"]:
        cells = []
        for shape in MATMULS:
            ratios, seconds = zip(*(each[name, shape] for each in trials), strict=True)
            worst = max(abs(ratio - 1) for ratio in ratios)
            cells.append(f"{worst:.2%}, {statistics.median(seconds):.3f} s")
        print(f"| {name} |", " | ".join(cells), "|")
