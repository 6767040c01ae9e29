"""What the terminal shows of a green run, of a red one and of one with no baselines."""

import json

import msgspec
import pytest
from conftest import DATA

from pytest_padmm.gate.schema import reports
from pytest_padmm.gate.schema.results import Finding
from pytest_padmm.report import causes, terminal

TIMED = """
import torch
from simulated_timer import simulated_benchmark

def test_it(simulated_benchmark):
    simulated_benchmark(lambda: 100)
"""
REGRESSED = """
def test_it(_padmm_checks):
    _padmm_checks.note("padding", "1", "changed", f"padding changed: mm ({__file__}:1)")
    _padmm_checks.note("cost", "1", "slower", "cost: more\\n  the cause")
"""


def test_a_busy_green_run_folds_into_ten_lines_and_says_what_it_left_out():
    first = reports.read(DATA / "first_release" / "report.json")
    test = next(each for each in first.tests.values() if each.result)
    findings = [Finding(kind, "1", "same") for kind in ("cost", "flip", "latency", "memory")]
    findings.append(Finding("padding", "1", "unstable", "unstable: mm\n  why", "a remark"))
    result = msgspec.structs.replace(test.result, findings=findings)
    tests = {
        f"t{n}": reports.TestRecord("passed", "", result, notes=(f"note {n}",)) for n in range(9)
    }
    tests |= {f"s{n}": reports.TestRecord("skipped", f"reason {n}") for n in range(9)}
    report = reports.Report(1, {"cpu": "a", "sm_90": "b", "cuda": "c"}, tests, [])
    summary = terminal.Summary(report, ["x", "y"], written=["baselines/a/x", "baselines/b/y"])

    brief, whole = terminal.lines(summary), terminal.lines(summary, verbose=True)
    assert len(set(brief)) == len(brief) <= 9
    for part in ["9 unstable", "1 skipped: reason 0 (-v shows 8 more)", "2 files in baselines"]:
        assert part in "\n".join(brief)
    assert {"1 skipped: reason 8", "1 noted: note 8", "    why", "  y"} <= set(whole)


def test_a_failure_leads_with_its_cause_and_the_report_has_all_of_it(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.write(test_a=REGRESSED)
    result = project.run("--padmm", "--padmm-report=a.json")
    result.stdout.fnmatch_lines(
        ["cost: more", "  the cause", "padding changed: mm (test_a.py:1)"],
        consecutive=True,
    )
    result.stdout.fnmatch_lines(["accept with*", "*= padmm =*", "    the cause"])
    assert result.stdout.str().count("padding changed") == 1
    (test,) = json.loads((project.path / "a.json").read_text())["tests"].values()
    assert test["detail"].startswith("cost: more")
    assert "mm (test_a.py:1)" in test["detail"]


def test_a_library_is_named_from_its_package():
    finding = Finding("padding", "1", "changed", "mm (/a/lib/site-packages/timm/x.py:3, forward)")
    assert causes.text([finding]) == "mm (timm/x.py:3, forward)"


@pytest.mark.parametrize(("flags", "shown"), [([], False), (["--benchmark-verbose"], True)])
def test_the_table_comes_when_asked_for_and_above_the_summary(flags, shown, project):
    project.write(test_a=TIMED)
    above, _, below = project.run("--padmm", *flags).stdout.str().partition("= padmm =")
    assert ("Median" in above, "Median" in below) == (shown, False)


def test_with_no_baselines_one_line_says_what_was_checked_and_how_to_record(project):
    values = "def test_b(inductor): inductor(torch.neg, torch.ones(1)).assert_matches_eager()"
    project.write(test_a=TIMED + values)
    result = project.run("--padmm", "test_a.py")
    (line,) = [each for each in result.outlines if "no baseline" in each]
    said, _, command = line.partition(" with: ")
    assert said.endswith("only assertions and values in 1 test were checked; record latency")
    project.run(*command.split()[1:]).assert_outcomes(passed=2)
    project.run("--padmm").stdout.fnmatch_lines(["latency checks: 1 same"])
