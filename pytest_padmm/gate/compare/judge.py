"""Judge a run: the exit status, the reports, `compare`, `merge` and `nightly` all ask here."""

from collections.abc import Collection

from msgspec.structs import replace

from ..schema.reports import Checked, Report
from ..schema.results import Finding
from .kinds import KINDS


def judged(report: Report) -> Report:
    """The report with its verdict: a run with no failure is still red if it has shown nothing."""
    if not report.is_red and (why := _shown_nothing(report.tests.values())):
        return replace(report, errors=[why])
    return report


def _shown_nothing(tests: Collection[Checked]) -> str | None:
    if not tests:
        return "--padmm checked nothing: no selected test uses its fixtures"
    if not any(map(_ran, tests)):
        return "--padmm checked nothing: all its tests were skipped"
    timing = [test for test in tests if test.times]
    if timing and not any(map(_ran, timing)):
        return "cuda is a target, but all its latency checks were skipped"
    if timing and not reached_a_verdict([each for test in timing for each in test.findings]):
        return "cuda is a target, but no latency check reached a verdict"
    return None


def _ran(test: Checked) -> bool:
    """A test that was skipped only for want of a baseline has made its other checks."""
    return test.outcome != "skipped" or bool(test.findings)


def reached_a_verdict(findings: list[Finding]) -> bool:
    """Checks with no baseline count only where none has one. A missing one is no fault."""
    timed = [kind.name for kind in KINDS if kind.is_timed]
    gated = {each.status for each in findings if each.kind in timed}
    paired = {each.status for each in findings if each.kind in ("comparison", "timing")}
    statuses = (gated - {"missing"}) or paired or gated
    return bool(statuses - {"inconclusive"})
