"""The measures, on a real GPU."""

import contextlib
import subprocess
import sys
import time

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from pytest_padmm.errors import TimingError
from pytest_padmm.timing import meters
from pytest_padmm.timing.control import Controls
from pytest_padmm.timing.lock import Use

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

LOAD = """
import torch
a = torch.randn(4096, 4096, dtype=torch.float16, device="cuda")
print((a @ a).shape, flush=True)
while True:
    a @ a
"""


@pytest.fixture
def lock(_padmm_lock):
    return _padmm_lock


@pytest.fixture
def square(strided):
    return strided((2048, 2048), dtype=torch.float16)


def test_without_the_flag_the_function_is_called_once(gpu_benchmark):
    calls = []
    gpu_benchmark(calls.append, 1)
    assert calls == [1]


def test_compare(square, gpu_benchmark):
    once, twice = (lambda: square @ square), (lambda: (square @ square, square @ square))

    ratio = gpu_benchmark.compare(twice, once)
    assert ratio.interval[0] <= ratio.ratio <= ratio.interval[1] < 0.65
    ratio.assert_not_slower()
    ratio.assert_faster(by=1.5)
    with pytest.raises(AssertionError, match="not 3 times as fast"):
        ratio.assert_faster(by=3)
    with pytest.raises(AssertionError, match="over 3% slower"):
        gpu_benchmark.compare(once, twice).assert_not_slower()
    assert gpu_benchmark.compare(once, once).verdict == "same"


def test_each_measure_sees_its_own_part_of_a_call(square, gpu_benchmark):
    def call():
        time.sleep(0.004)
        square @ square
        time.sleep(0.001)
        square.neg()

    kernel, span, whole = (
        gpu_benchmark.time(call, measure=measure) for measure in ("kernel", "span", "end_to_end")
    )
    assert kernel.median_us < 800 < span.median_us < 4000 < whole.median_us
    assert kernel.median_us == pytest.approx(sum(kernel.kernels_us.values()), rel=0.1)
    assert kernel.kernels_us.keys() == span.kernels_us.keys() == whole.kernels_us.keys()
    assert len({kernel.method, span.method, whole.method}) == 3


def test_a_warm_cache_is_faster(gpu, strided, gpu_benchmark):
    x = strided((torch.cuda.get_device_properties(gpu).L2_cache_size // 16,))
    cold, warm = (gpu_benchmark.time(x.neg_, l2=l2) for l2 in ("cold", "warm"))
    assert warm.median_us < 0.9 * cold.median_us
    assert cold.method != warm.method


def test_peak_memory_is_what_the_call_adds(strided, gpu_benchmark):
    x = strided((1 << 20,))
    assert gpu_benchmark.time(x.neg_).peak_bytes == 0
    assert gpu_benchmark.time(lambda: x.neg().neg().neg()).peak_bytes == 2 * x.nbytes


def test_streams_overlap_in_the_span_and_add_up_in_the_kernel_time(strided, gpu_benchmark):
    streams, x = [torch.cuda.Stream() for _ in range(2)], strided((1 << 19, 2))

    def call():
        for stream in streams:
            with torch.cuda.stream(stream):
                x.cumsum(0)  # one block, for a long time

    alone = gpu_benchmark.time(x.cumsum, 0).median_us
    assert gpu_benchmark.time(call).median_us > 1.6 * alone
    assert gpu_benchmark.time(call, measure="span").median_us < 1.4 * alone


def test_a_cuda_graph_takes_the_time_of_its_kernels(square, gpu_benchmark):
    def call():
        return (square @ square).relu()

    eager, graph = gpu_benchmark.time(call), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    assert gpu_benchmark.time(graph.replay).median_us == pytest.approx(eager.median_us, rel=0.15)


def test_a_triton_kernel_is_named(square, gpu_benchmark):
    from suites.kernels import doubled

    assert list(gpu_benchmark.time(doubled, square).kernels_us) == ["_double"]


def test_a_training_step_includes_its_backward_pass_and_optimizer(gpu, square, gpu_benchmark):
    model = torch.nn.Linear(2048, 2048, device=gpu, dtype=torch.float16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0, foreach=True)

    def step():
        optimizer.zero_grad()
        model(square).mean().backward()
        optimizer.step()

    measured = gpu_benchmark.time(step)
    assert measured.median_us > 2 * gpu_benchmark.time(model, square).median_us
    assert any("multi_tensor_apply" in name for name in measured.kernels_us)


@contextlib.contextmanager
def profiler_that_is(state, monkeypatch):
    if state == "missing":
        monkeypatch.setattr(meters, "trace", lambda _, calls: meters.split_by_call([], len(calls)))
        yield
        return
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as theirs:
        yield
    assert any(event.device_type.name == "CUDA" for event in theirs.events())


@pytest.mark.parametrize("state", ["active", "missing"])
def test_events_stand_in_for_the_profiler(state, square, gpu_benchmark, monkeypatch):
    def call():
        square @ square

    usual = gpu_benchmark.time(call)
    with profiler_that_is(state, monkeypatch):
        measured = gpu_benchmark.time(call)
        assert "timed with CUDA events" in str(gpu_benchmark.compare(call, call))
        assert gpu_benchmark.time(call, measure="end_to_end").median_us > usual.median_us
        with pytest.raises(TimingError, match="ran nothing on the GPU"):
            gpu_benchmark.time(lambda: None)
        assert gpu_benchmark.time(square[0, :1].neg).median_us < 10

    assert state in measured.remark
    assert "events" in measured.method
    assert 0 < measured.median_us - usual.median_us < 8


@pytest.mark.parametrize("measure", ["kernel", "span", "end_to_end"])
def test_no_work_is_an_error(measure, square, gpu_benchmark):
    with pytest.raises(TimingError, match="ran nothing on the GPU"):
        gpu_benchmark.compare(square.neg, lambda: None, measure=measure)


def test_a_function_that_runs_the_flush_kernel_is_timed_with_events(gpu, gpu_benchmark):
    x = torch.ones(6400, 1024, dtype=torch.complex128, device=gpu)
    assert "events" in gpu_benchmark.time(x.sum, 1).method


def test_the_clock_is_counted(square, gpu_benchmark):
    measured = gpu_benchmark.time(square.neg)
    assert measured.clock_mhz == pytest.approx(measured.control.sm_mhz, rel=0.05)
    assert measured.control.matmul_mhz < 1.02 * measured.clock_mhz


def delay_the_control_copy(monkeypatch, seconds):
    copy = Controls._copy

    def delayed(controls):
        time.sleep(seconds)
        copy(controls)

    monkeypatch.setattr(Controls, "_copy", delayed)


def test_a_busy_hosts_delay_is_not_in_the_controls(square, gpu_benchmark, monkeypatch):
    quiet = gpu_benchmark.time(square.neg)
    delay_the_control_copy(monkeypatch, 0.001)
    busy = gpu_benchmark.time(square.neg)
    assert busy.control.copy_us == pytest.approx(quiet.control.copy_us, rel=0.05)


def test_a_control_that_holds_the_hosts_delay_is_a_disturbance(square, gpu_benchmark, monkeypatch):
    delay_the_control_copy(monkeypatch, 0.03)
    measured = gpu_benchmark.time(square.neg)
    assert measured.control.copy_us > 5000
    assert measured.disturbance


def test_under_another_process_nothing_is_concluded(square, gpu_benchmark, lock):
    command = [sys.executable, "-c", LOAD]
    with lock.holding(Use.ALONE), subprocess.Popen(command, stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            ratio = gpu_benchmark.compare(square.neg, lambda: square @ square)
            measured = gpu_benchmark.time(square.neg)
        finally:
            other.kill()
    assert ratio.verdict == "inconclusive"
    assert "another process" in measured.disturbance


def test_an_unknown_measure_is_refused(square, gpu_benchmark):
    with pytest.raises(ValueError, match="measure is one of kernel, span, end_to_end; got 'wall'"):
        gpu_benchmark(square.neg, measure="wall")
