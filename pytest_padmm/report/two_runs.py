"""Compare two reports, and make a report of the differences."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..gate.compare import decisions
from ..gate.compare.judge import with_verdict
from ..gate.compare.kind import Context
from ..gate.compare.kinds import KINDS
from ..gate.schema.baselines import Entry
from ..gate.schema.reports import FORMAT, Report, TestOutcome, TestRecord
from ..gate.schema.results import Finding, TestResult
from . import builds
from .findings.kinds import FINDINGS

_NOTABLE_ERROR_CHANGE, _WORSE_ERROR = 1.5, 4.0  # factors
_UNCHECKED = ("skipped", "xfailed")


def compare_reports(before: Report, now: Report, threshold: float) -> Report:
    """Judge the second run as the gate would, had the first run recorded its baselines."""
    errors = [f"the first run: {error}" for error in before.errors]
    errors += (f"the second run: {error}" for error in now.errors)
    tests, compared = {}, False
    for name, test in now.tests.items():
        if (was := before.tests.get(name)) is None:
            tests[name] = _without_comparison(test)
        elif gpus := _differing_gpus(was, test):
            errors.append(f"the runs were on {gpus}, whose results cannot be compared")
            tests[name] = _without_comparison(test, f"the runs were on {gpus}")
        else:
            tests[name] = _compare_test(was, test, threshold)
            if was.acceptable and (test.acceptable or tests[name].outcome == "failed"):
                compared = True
    for name, test in before.tests.items():
        if name not in now.tests:
            outcome: TestOutcome = "skipped" if test.outcome in _UNCHECKED else "failed"
            tests[name] = TestRecord(outcome, "it is not in the second run")
    if not compared:
        errors.append("the two runs have no test in common that ran")
    targets = {
        name: f"{before.targets.get(name, 'not used')} -> {now.targets.get(name, 'not used')}"
        for name in before.targets | now.targets
    }
    return with_verdict(
        Report(FORMAT, targets, tests, list(dict.fromkeys(errors)), now.other_failures)
    )


def _differing_gpus(before: TestRecord, now: TestRecord) -> str | None:
    folders = [test.result.place.folder for test in (before, now) if test.result]
    return " and ".join(folders) if len(set(folders)) > 1 else None


def _without_comparison(test: TestRecord, why: str = "it is not in the first run") -> TestRecord:
    """Judge a test that has nothing to be compared with. Its own baselines play no part."""
    if test.is_broken:
        return TestRecord("failed", test.detail, error=test.error, script=test.script)
    return (
        TestRecord("xfailed", test.detail)
        if test.outcome == "xfailed"
        else TestRecord("skipped", why)
    )


def _compare_test(before: TestRecord, now: TestRecord, threshold: float) -> TestRecord:
    result, found = None, list(_error_findings(before.error, now.error))
    if before.result and now.result:
        found += _check_findings(before.result, now.result, threshold)
        result = replace(
            now.result,
            findings=found,
            stored=before.result.observed,
            recorded=Entry(),
            replaced=None,
            base=Entry(),
            other_build=builds.difference(
                before.result.versions, now.result.versions, "the first run"
            ),
            threshold=threshold,
            advice=[],
        )

    details = [each.message for each in found if each.is_regression]
    if now.acceptable:
        lost = _checks_made(before) - _checks_made(now)
        details += (f"it no longer makes its {check}" for check in sorted(lost))
    if now.is_broken:
        details.append(now.detail)
    elif before.acceptable and not now.acceptable:
        details.append(f"it is now {now.outcome}: {now.detail}")
    elif before.outcome == "passed":
        details += (f"now {reason}" for reason in now.cannot_tell)

    test = TestRecord("passed", "", result, error=now.error, times=now.times and result is not None)
    if details:
        return replace(test, outcome="failed", detail="\n".join(details), script=now.script)
    if now.outcome in _UNCHECKED and (now.cannot_tell or not now.acceptable):
        return replace(test, outcome=now.outcome, detail=now.detail)
    if not (before.acceptable and now.acceptable):
        return replace(test, outcome="skipped", detail="it did not pass in both runs")
    if any(each.status == "inconclusive" for each in found):
        return replace(test, outcome="skipped", detail="its latency is inconclusive")
    return replace(test, detail="" if result else "\n".join(each.message for each in found))


def _checks_made(test: TestRecord) -> set[str]:
    kinds = [kind.name for kind in KINDS]
    made = (each for each in test.findings if each.kind in kinds and each.status != "lost")
    return {f"{each.kind} check {each.name}" for each in made}


def _error_findings(before: float | None, now: float | None) -> Iterator[Finding]:
    if before and now and max(now / before, before / now) > _NOTABLE_ERROR_CHANGE:
        text = f"relative error: {before:.2g} -> {now:.2g}"
        yield Finding("error", "1", "larger" if now > _WORSE_ERROR * before else "moved", text)


def _check_findings(before: TestResult, now: TestResult, threshold: float) -> Iterator[Finding]:
    torches = (before.versions.torch, now.versions.torch)
    flipped = decisions.has_flip(before.observed, now.observed)
    for kind in KINDS:
        was = before.observed.of(kind.name)
        for name, record in now.observed.of(kind.name).items():
            if name in was and kind.is_timed and flipped:
                why = "noise flipped a decision, so the runs timed different code"
                yield Finding(kind.name, name, "inconclusive", f"{kind.name} {name}: {why}")
            elif name in was:
                yield from FINDINGS[kind.name](was[name], record, Context(name, threshold, torches))
    # A comparison has no baseline, and counts as the second run found it.
    yield from (each for each in now.findings if each.kind in ("comparison", "timing"))
