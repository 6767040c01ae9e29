"""Samples on a test's report reach pytest-benchmark, and verdicts reach the exit status."""

import json

import pygal  # noqa: F401  (it changes sys.meta_path, which a run in this process would undo)
import pytest

from pytest_padmm.gate.compare.judge import reached_a_verdict
from pytest_padmm.gate.schema.results import Finding

MODULE = """
from pytest_padmm.timing.samples import Measurement

def test_it(_padmm_checks):
    for name, samples in {"plain": (6.0, 7.0, 9.0), "padded": (1.0, 2.0, 3.0)}.items():
        _padmm_checks.keep_samples(name, Measurement(samples, {}, "kernel"))
"""


def test_the_table_the_json_and_the_histogram(small_project):
    small_project.write(test_a=MODULE)
    result = small_project.run("--padmm", "--benchmark-json=out.json", "--benchmark-histogram=plot")

    result.stdout.fnmatch_lines(
        ["test_it[[]cpu[]] padded *1.0000*", "test_it[[]cpu[]] plain *6.0000*"]
    )
    series = json.loads((small_project.path / "out.json").read_text())["benchmarks"]
    assert [each["stats"]["median"] for each in series] == pytest.approx([7e-6, 2e-6])
    (plot,) = small_project.path.glob("plot*.svg")
    assert "padded" in plot.read_text()


@pytest.mark.parametrize("flags", [["--benchmark-disable"], ["-p", "no:benchmark"]], ids=" ".join)
def test_the_table_can_be_switched_off(flags, project):
    project.write(test_a=MODULE)
    result = project.run("--padmm", *flags)
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*padded*")


def test_an_inconclusive_check_is_shown_and_its_test_does_not_pass(project):
    project.write(
        test_a="""
        def test_it(_padmm_checks):
            _padmm_checks.note("latency", "1", "inconclusive", "why")
        """
    )
    result = project.run("--padmm")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["  why", "latency checks: 1 inconclusive"])


@pytest.mark.parametrize(
    ("findings", "reached"),
    [
        ("", False),
        ("latency:inconclusive latency:missing", False),
        ("latency:inconclusive memory:same comparison:same", False),
        ("comparison:inconclusive", False),
        ("latency:missing", True),
        ("latency:inconclusive latency:same", True),
        ("comparison:faster", True),
    ],
)
def test_what_counts_as_a_verdict(findings, reached):
    pairs = (each.split(":") for each in findings.split())
    assert reached_a_verdict([Finding(kind, "1", status) for kind, status in pairs]) == reached
