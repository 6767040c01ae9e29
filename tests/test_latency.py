"""`gpu_benchmark` on a real GPU."""

import json

import pytest
import torch

from pytest_padmm.errors import TimingError
from pytest_padmm.timing.lock import Use

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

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


def test_an_unstable_decision_has_a_latency_for_each_outcome(project, gate, monkeypatch):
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
    (file,) = project.path.glob("baselines/*/*/test_a.json")
    stored = json.loads(file.read_text())["tests"]["test_it[cuda]"]["latency"]["1"]
    assert [each["outcome"] for each in stored] == [[[0, 0, 1]], [[0, 0, 0]]]

    monkeypatch.setenv("PLAIN", "1.08")
    gate().stdout.fnmatch_lines(["padding checks: 1 unstable", "latency checks: 1 same"])
    monkeypatch.setenv("PLAIN", "0.5")
    gate().stdout.fnmatch_lines(["padding changed: *", "latency: *x slower*"])


def test_a_run_whose_latency_checks_were_all_skipped_fails(project, gate):
    project.write(
        test_a="import pytest\ndef test_a(gpu): pass\ndef test_b(gpu_benchmark): pytest.skip()"
    )
    result = gate()
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["FAILED: cuda is a target, but all its latency checks were skipped"]
    )


def test_without_the_flag_the_function_is_called_once(gpu_benchmark):
    calls = []
    gpu_benchmark(calls.append, 1)
    assert calls == [1]


def test_compare(strided, gpu_benchmark):
    a = strided((2048, 2048), dtype=torch.float16)
    once, twice = (lambda: a @ a), (lambda: (a @ a, a @ a))

    ratio = gpu_benchmark.compare(twice, once)
    assert ratio.interval[0] <= ratio.ratio <= ratio.interval[1] < 0.65
    ratio.assert_not_slower()
    ratio.assert_faster(by=1.5)
    with pytest.raises(AssertionError, match="not 3 times as fast"):
        ratio.assert_faster(by=3)
    with pytest.raises(AssertionError, match="over 3% slower"):
        gpu_benchmark.compare(once, twice).assert_not_slower()


def test_the_flush_is_not_timed_and_no_work_is_an_error(strided, gpu_benchmark):
    x = strided((1,))
    assert gpu_benchmark.compare(x.neg, x.neg).candidate.median_us < 5
    with pytest.raises(TimingError, match="ran nothing on the GPU"):
        gpu_benchmark.compare(x.neg, lambda: None)


def test_inputs_left_on_the_cpu_are_refused(gpu, inductor):
    with pytest.raises(ValueError, match="the inputs are on cpu"):
        inductor(torch.mm, torch.ones(3, 3), torch.ones(3, 3))
