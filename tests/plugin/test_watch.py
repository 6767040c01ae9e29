"""`--padmm-watch` on a suite that knows nothing of the plugin."""

import json

import pytest

from pytest_padmm.compile.targets import unmet_need

MODULE = """
import os, unittest, torch

@torch.compile(options={"force_shape_pad": "LOSE" not in os.environ})
def matmul(a):
    return a @ a.t()

def test_function():
    if "EAGER" not in os.environ:
        matmul(torch.ones(5, 8))

class TestCase(unittest.TestCase):
    def test_method(self):
        self.assertEqual(matmul(torch.ones(5, 8)).sum(), 200 + ("BREAK" in os.environ))

def test_without_torch():
    assert True
"""
WATCH = ("--padmm", "--padmm-watch")


def test_decisions_are_gated_with_no_edit(small_project, monkeypatch):
    small_project.write(test_a=MODULE)
    small_project.run(*WATCH, "--padmm-update").assert_outcomes(passed=3)
    stored = small_project.stored()
    assert list(stored) == ["TestCase::test_method", "test_function"]
    assert stored["test_function"]["padding"]["watched"]["products"][0]["padding"] == [3, 0, 3]

    monkeypatch.setenv("LOSE", "1")
    result = small_project.run(*WATCH)
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["padding changed: mm 5x8x5 float32 (test_a.py:5, forward)", "accept with: *--padmm-watch*"]
    )


def test_a_test_that_stops_compiling_fails_and_a_failed_one_records_nothing(project, monkeypatch):
    project.write(test_a=MODULE)
    monkeypatch.setenv("BREAK", "1")
    project.run(*WATCH, "--padmm-update").assert_outcomes(passed=2, failed=1)
    assert list(project.stored()) == ["test_function"]

    project.run(*WATCH, "-k", "function").assert_outcomes(passed=1)
    monkeypatch.setenv("EAGER", "1")
    project.run(*WATCH, "-k", "function").stdout.fnmatch_lines(["*no such matmul", "*1 failed*"])


def test_a_run_in_which_nothing_compiles_fails(project):
    project.write(test_a=MODULE)
    assert project.run(*WATCH, "-k", "without").ret == 1


def test_a_pinned_compile_is_watched_too(project):
    project.write(
        test_a="""
        import torch
        from pytest_padmm.production.plans.backend import Pinned
        from pytest_padmm.rules.plans import Signature, Treatment

        def test_it():
            plan = {Signature((5, 5, 5), "float32", ("contiguous",) * 2): Treatment((0, 11, 0))}
            torch.compile(lambda a: a @ a, backend=Pinned(plan))(torch.ones(5, 5))
        """
    )
    project.run("--padmm", "--padmm-watch", "--padmm-update").assert_outcomes(passed=1)
    (matmul,) = project.stored()["test_it"]["padding"]["watched"]["products"]
    assert (matmul["padding"], matmul["reason"]) == ([0, 11, 0], "pinned")


@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
def test_a_simulated_gpu_can_be_watched(project, monkeypatch):
    project.write(test_a=MODULE)
    project.run(*WATCH, "--padmm-update", target="sm_90").assert_outcomes(passed=3)
    assert [path.name for path in (project.path / "baselines").iterdir()] == ["sm_90"]
    project.run(*WATCH, target="sm_90").assert_outcomes(passed=3)
    monkeypatch.setenv("LOSE", "1")
    project.run(*WATCH, target="sm_90").assert_outcomes(passed=1, failed=2)


@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
def test_a_baseline_without_costs_passes_until_an_update_records_them(project):
    project.write(test_a=MODULE)
    project.run(*WATCH, "--padmm-update", target="sm_90")
    (path,) = project.path.glob("baselines/sm_90/*/test_a.json")
    stored = json.loads(path.read_text())
    assert all(entry.pop("cost")["watched"] for entry in stored["tests"].values())
    path.write_text(json.dumps(stored))
    project.run(*WATCH, "--padmm-missing=fail", target="sm_90").assert_outcomes(passed=3)
    project.run(*WATCH, "--padmm-update", target="sm_90")
    project.run(*WATCH, target="sm_90").stdout.fnmatch_lines(["cost checks: 2 same"])
