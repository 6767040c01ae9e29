"""Judge a run: the exit status, the reports, `compare`, `merge` and `nightly` all ask here."""

from collections.abc import Collection

from msgspec.structs import replace

from ..schema.reports import Checked, Report
from ..schema.results import Finding
from .kinds import KINDS, is_timed

_LOOKED_AT_NOTHING = ("lost", "empty")


def judged(report: Report) -> Report:
    """The report with its verdict: a run with no failure is still red if it has shown nothing.

    For a shard that is left to the merged run.
    """
    if not (report.is_red or report.shard) and (why := _shown_nothing(report.tests.values())):
        return replace(report, errors=[why])
    return report


def _shown_nothing(tests: Collection[Checked]) -> str | None:
    if not tests:
        return "--padmm checked nothing: no selected test uses its fixtures"
    if not any(map(_checked_something, tests)):
        fates = {
            "had nothing to look at" if test.outcome == "passed" else f"were {test.outcome}"
            for test in tests
        }
        return f"--padmm checked nothing: all its tests {' or '.join(sorted(fates, reverse=True))}"
    timing = [t for t in tests if t.times or any(is_timed(each.kind) for each in _made(t))]
    timed = list(filter(_checked_something, timing))
    if timing and not timed:
        return "cuda is a target, but all its latency checks were skipped"
    if timing and not reached_a_verdict([each for test in timed for each in _made(test)]):
        return "cuda is a target, but no latency check reached a verdict"
    return None


def _made(test: Checked) -> list[Finding]:
    return [each for each in test.findings if each.status not in _LOOKED_AT_NOTHING]


def _checked_something(test: Checked) -> bool:
    """A test that was skipped only for want of a baseline has made its other checks.

    One that is expected to fail could not have failed the run. One that passed with no baseline
    check has its own assertions.
    """
    if test.outcome == "xfailed":
        return False
    asserted = test.outcome != "skipped" and (not test.findings or test.error is not None)
    return asserted or bool(_made(test))


def reached_a_verdict(findings: list[Finding]) -> bool:
    """Checks with no baseline count only where none has one. A missing one is no fault."""
    timed = [kind.name for kind in KINDS if kind.is_timed]
    gated = {each.status for each in findings if each.kind in timed}
    paired = {each.status for each in findings if each.kind in ("comparison", "timing")}
    statuses = (gated - {"missing"}) or paired or gated
    return bool(statuses - {"inconclusive"})
