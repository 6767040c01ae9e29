"""Judge a whole run, for the exit status, the reports, `compare`, `merge` and `nightly`."""

from collections.abc import Collection

from msgspec.structs import replace

from ..schema.reports import Report, TestRecord
from ..schema.results import Finding
from .kinds import KINDS, is_timed


def with_verdict(report: Report) -> Report:
    """Return the report, with an error added if it has no failure but checked nothing.

    A shard is left as it is, since the merged run is judged.
    """
    if report.is_red or report.shard:
        return report
    error = _why_nothing_was_checked(report.tests.values())
    return replace(report, errors=[error]) if error else report


def _why_nothing_was_checked(tests: Collection[TestRecord]) -> str | None:
    if not tests:
        return "--padmm checked nothing: no selected test uses its fixtures"
    if not any(map(_checked_something, tests)):
        fates = {
            "had nothing to look at" if test.outcome == "passed" else f"were {test.outcome}"
            for test in tests
        }
        return f"--padmm checked nothing: all its tests {' or '.join(sorted(fates, reverse=True))}"
    timed = [t for t in tests if t.times or any(is_timed(each.kind) for each in _checks_made(t))]
    ran = list(filter(_checked_something, timed))
    if timed and not ran:
        return "cuda is a target, but all its latency checks were skipped"
    if timed and not reached_a_verdict([each for test in ran for each in _checks_made(test)]):
        return "cuda is a target, but no latency check reached a verdict"
    return None


def _checks_made(test: TestRecord) -> list[Finding]:
    return [each for each in test.findings if each.status not in ("lost", "empty")]


def _checked_something(test: TestRecord) -> bool:
    """Return whether the test made a baseline check or ran assertions of its own.

    A test that was skipped only for a missing baseline has made its other checks. An expected
    failure does not count, since it could not have failed the run.
    """
    if test.outcome == "xfailed":
        return False
    asserted = test.outcome != "skipped" and (not test.findings or test.error is not None)
    return asserted or bool(_checks_made(test))


def reached_a_verdict(findings: list[Finding]) -> bool:
    """Return whether any timed check was conclusive.

    Checks without a baseline count only if no check has one. A missing baseline is not an error.
    """
    timed = [kind.name for kind in KINDS if kind.is_timed]
    gated = {each.status for each in findings if each.kind in timed}
    ungated = {each.status for each in findings if each.kind in ("comparison", "timing")}
    statuses = (gated - {"missing", "new"}) or ungated or gated
    return bool(statuses - {"inconclusive"})
