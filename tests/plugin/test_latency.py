"""The latency gate, on a real GPU."""

import json

import pytest
import torch

from pytest_padmm.timing.lock import Use

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

MODULE = """
import os, pytest, torch

@pytest.mark.padmm(threshold=os.environ.get("THRESHOLD"))
def test_speed(strided, gpu_benchmark):
    a = strided((4096, int(os.environ.get("K", 2048))), dtype=torch.float16)
    assert gpu_benchmark(torch.mm, a, a.t()).shape == (4096, 4096)
"""


@pytest.fixture
def gate(project, gpu, _padmm_lock):
    """Run the project's gate, with other workers kept off the GPU."""
    with _padmm_lock.holding(Use.ALONE):
        yield lambda *args: project.run("--padmm", *args, target="cuda")


def test_same_slower_and_faster(project, gate, monkeypatch):
    project.write(test_a=MODULE)
    gate("--padmm-update").assert_outcomes(passed=1)
    gate().stdout.fnmatch_lines(["latency checks: 1 same"])

    monkeypatch.setenv("K", "2560")
    result = gate()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["latency: * us -> * us, 1.*x slower [[]*[]], confirmed"])
    gate("--padmm-threshold=50").assert_outcomes(passed=1)
    monkeypatch.setenv("THRESHOLD", "50")
    gate("--padmm-threshold=1").assert_outcomes(passed=1)

    monkeypatch.setenv("K", "512")
    gate().stdout.fnmatch_lines(["*x faster*update the baseline*", "*1 passed*"])


def test_a_flip_is_judged_like_for_like(project, gate, monkeypatch):
    project.write(
        test_a="""
        import os, torch

        def test_it(strided, inductor, padding_baseline, gpu_benchmark):
            a, b = (strided(size, dtype=torch.float16) for size in [(2048, 768), (768, 8191)])
            run = inductor(torch.mm, a, b, timings=(float(os.environ["PLAIN"]), 1))
            padding_baseline.check(run)
            gpu_benchmark(run)
        """
    )
    monkeypatch.setenv("PLAIN", "1.12")
    gate("--padmm-update").assert_outcomes(passed=1)
    monkeypatch.setenv("PLAIN", "1.08")
    result = gate()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*the flip's cost: *noise explains it*", "latency checks: 1 same"])
    monkeypatch.setenv("PLAIN", "0.5")
    result = gate()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["flipped: mm 2048x768x8191*", "latency: *x slower*"])


def test_a_matmul_that_streams_its_weight_is_told_apart(strided, gpu_benchmark):
    x, w = (strided(size, dtype=torch.float16) for size in [(64, 4096), (32000, 4096)])
    measured = gpu_benchmark.time(lambda: (x @ w.t()).softmax(-1))
    assert 0.7 < min(measured.streaming.samples_us) / measured.median_us < 0.99
    assert gpu_benchmark.time(lambda: w[:4096] @ w[:4096]).streaming is None


def test_peak_memory_under_the_asynchronous_allocator(gpu, pytester, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")
    pytester.makepyfile(
        """
        import torch

        def test_it(gpu, gpu_benchmark, capfd):
            assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
            x = torch.ones(1 << 22, device=gpu)
            assert gpu_benchmark.time(lambda: x.neg().neg()).peak_bytes == 2 * x.nbytes
            assert "USDT" not in capfd.readouterr().err
        """
    )
    pytester.runpytest_subprocess("--padmm-target=cuda").assert_outcomes(passed=1)


def test_a_run_whose_latency_checks_were_all_skipped_fails(project, gate):
    project.write(
        test_a="import pytest\ndef test_a(gpu): pass\ndef test_b(gpu_benchmark): pytest.skip()"
    )
    result = gate()
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["FAILED: cuda is a target, but all its latency checks were skipped"]
    )


def test_a_failure_names_the_kernels_and_the_padding(project, gate, monkeypatch):
    project.write(
        test_a="""
        import os, torch

        def test_it(strided, inductor, gpu_benchmark):
            a, b = (strided(size, dtype=torch.float16) for size in [(2048, 768), (768, 8191)])
            config = {"shape_padding": bool(os.environ["PADS"])}
            gpu_benchmark(inductor(torch.mm, a, b, timings=(3, 1), config=config))
        """
    )
    monkeypatch.setenv("PADS", "1")
    gate("--padmm-update").assert_outcomes(passed=1)
    monkeypatch.setenv("PADS", "")
    gate().stdout.fnmatch_lines_random(
        [
            "  appeared, * us: *",
            "  vanished, * us: triton_poi_*",
            "  padding of mm 2048x768x8191 *: was N 8191 -> 8192, now not padded, *",
            "peak memory: * update the baseline to keep the gain",
        ]
    )


def test_more_memory_fails_and_another_method_is_not_compared(project, gate, monkeypatch):
    project.write(
        test_a="""
        import contextlib, os, torch

        def test_it(strided, gpu_benchmark):
            x = strided((1 << 22,))

            def call():
                spare = torch.empty(int(os.environ["SPARE"]), dtype=torch.uint8, device=x.device)
                return x.neg(), spare

            with torch.profiler.profile() if "BUSY" in os.environ else contextlib.nullcontext():
                gpu_benchmark(call, l2=os.environ.get("L2", "cold"))
        """
    )
    monkeypatch.setenv("SPARE", "0")
    gate("--padmm-update").assert_outcomes(passed=1)
    monkeypatch.setenv("SPARE", "1000000")
    gate().stdout.fnmatch_lines(["peak memory: 16.78 MB -> 17.78 MB", "*1 failed*"])

    monkeypatch.setenv("SPARE", "0")
    monkeypatch.setenv("BUSY", "1")
    result = gate()
    assert (result.ret, result.parseoutcomes()["skipped"]) == (1, 1)
    result.stdout.fnmatch_lines(
        [
            "*inconclusive: the baseline's method is kernel/cold-l2/profiler/*",
            "*timed with CUDA events, since another profiler is active",
            "FAILED: cuda is a target, but no latency check reached a verdict",
        ]
    )
    monkeypatch.setenv("L2", "warm")
    gate("--padmm-missing=fail").stdout.fnmatch_lines(["no latency baseline*has the method*"])


def test_a_ratio_is_gated(project, gate, monkeypatch):
    project.write(
        test_a="""
        import os, torch

        def test_it(strided, gpu_benchmark):
            a = strided((2048, 2048), dtype=torch.float16)
            many = lambda: [a @ a for _ in range(int(os.environ["COUNT"]))]
            gpu_benchmark.compare(lambda: a @ a, many, name="twin", baseline=True)
        """
    )
    monkeypatch.setenv("COUNT", "2")
    gate("--padmm-update").assert_outcomes(passed=1)
    gate().stdout.fnmatch_lines(["ratio checks: 1 same", "*1 passed*"])
    monkeypatch.setenv("COUNT", "3")
    gate().stdout.fnmatch_lines(["ratio twin: the candidate took *slower, confirmed", "*1 failed*"])


@pytest.mark.parametrize("flag", ["--benchmark-disable", "--benchmark-skip", "--benchmark-only"])
def test_pytest_benchmarks_flags_leave_the_gate_on(flag, project, gate, monkeypatch):
    project.write(test_a=MODULE)
    gate("--padmm-update", "--benchmark-json=samples.json").assert_outcomes(passed=1)
    (series,) = json.loads((project.path / "samples.json").read_text())["benchmarks"]
    assert len(series["stats"]["data"]) >= 12
    monkeypatch.setenv("K", "2560")
    gate(flag).assert_outcomes(failed=1)


def test_inputs_left_on_the_cpu_are_refused(gpu, inductor):
    with pytest.raises(ValueError, match="the inputs are on cpu"):
        inductor(torch.mm, torch.ones(3, 3), torch.ones(3, 3))
