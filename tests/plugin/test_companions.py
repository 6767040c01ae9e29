"""Other plugins, and pytest's own ways to run part of a suite."""

import pytest

MODULE = """
import os, time, pytest, torch

def head(a, b):
    return a @ b

@pytest.mark.parametrize("n", [9, 10, 11])
def test_mm(n, strided, inductor, padding_baseline, monkeypatch):
    if os.environ.get("HANG") == str(n):
        monkeypatch.setattr("torch._inductor.compile_fx.compile_fx_inner", lambda *_, **__: time.sleep(99))
    config = {"force_shape_pad": str(n) not in os.environ.get("LOSE", "").split()}
    run = inductor(head, strided((8, 8)), strided((8, n)), config=config)
    run.assert_matches_eager()
    padding_baseline.check(run)
"""  # noqa: E501


@pytest.fixture
def recorded(project):
    project.write(test_a=MODULE)
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=3)
    return project


def test_coverage_random_order_xdist_and_warnings_as_errors_together(recorded, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS")
    monkeypatch.setenv("LOSE", "10")
    options = ["--cov=test_a", "-p", "randomly", "-n2", "--timeout=600", "-W", "error"]
    result = recorded.pytester.runpytest_subprocess("--padmm", "--padmm-target=cpu", *options)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines_random(
        ["Using --randomly-seed=*", "padding checks: 1 changed, 2 same", "TOTAL *%"]
    )


def test_warnings_of_a_tests_own_are_still_errors(project):
    project.write(test_a="import warnings\ndef test_it(strided): warnings.warn('mine')")
    project.run("-W", "error").assert_outcomes(failed=1)


def test_a_timeout_in_a_compile_fails_that_test_alone(recorded, monkeypatch):
    before = recorded.baseline().read_bytes()
    monkeypatch.setenv("HANG", "9")
    result = recorded.run("--padmm", "--padmm-update", "--timeout=8")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["FAILED *test_mm?9-cpu?*Timeout*"])
    assert recorded.baseline().read_bytes() == before


def test_stopping_early_and_running_the_last_failures_drop_nothing(recorded, monkeypatch):
    monkeypatch.setenv("LOSE", "10 11")
    result = recorded.run("--padmm", "-x")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.no_fnmatch_line("*are gone*")
    recorded.run("--padmm", "--padmm-update", "--lf").assert_outcomes(passed=1)
    assert len(recorded.stored()) == 3
    recorded.run("--padmm", "-k", "not 11").assert_outcomes(passed=2)
    recorded.run("--padmm").assert_outcomes(passed=2, failed=1)
