"""What moved between two reports, as a report of its own."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..schema.baselines import Entry
from ..schema.reports import FORMAT, Checked, Report, TestOutcome
from ..schema.results import Finding, TestResult
from .judge import judged
from .kind import Context
from .kinds import KINDS

_NOTABLE_ERROR_CHANGE, _WORSE_ERROR = 1.5, 4.0  # factors


def contrast(before: Report, now: Report, threshold: float) -> Report:
    """A test fails where the second report is worse. Their own baselines play no part."""
    shared = [name for name in now.tests if name in before.tests]
    tests = {name: _test(before.tests[name], now.tests[name], threshold) for name in shared}
    for name, test in before.tests.items():
        if name not in now.tests:
            outcome: TestOutcome = "skipped" if test.outcome == "skipped" else "failed"
            tests[name] = Checked(outcome, "it is not in the second run")
    compared = any(test.outcome != "skipped" for name, test in tests.items() if name in shared)
    errors = [] if compared else ["the two runs have no test in common that ran"]
    targets = {
        name: f"{before.targets.get(name, 'not used')} -> {now.targets.get(name, 'not used')}"
        for name in before.targets | now.targets
    }
    return judged(Report(FORMAT, targets, tests, errors))


def _test(before: Checked, now: Checked, threshold: float) -> Checked:
    result, found = now.result, list(_error(before.error, now.error))
    if before.result and result:
        if before.result.place.folder == result.place.folder:
            found += _checks(before.result, result, threshold)
        else:  # latency is never compared across GPU models
            gpus = f"{before.result.place.folder} and {result.place.folder}"
            return Checked("skipped", f"the runs were on {gpus}")
        result = replace(result, findings=found, stored=before.result.observed, recorded=Entry())
    else:
        result = None

    details = [each.message for each in found if each.is_regression]
    if now.acceptable:
        details += (f"it no longer makes its {check}" for check in _lost(before, now))
    if _is_broken(now) and not _is_broken(before):
        details.append(now.detail)
    if now.outcome == "skipped" and not now.acceptable and before.outcome != "skipped":
        details.append(f"it is now skipped: {now.detail}")
    if details:
        return Checked("failed", "\n".join(details), result, error=now.error, script=now.script)
    if not (before.acceptable and now.acceptable):
        reason = now.detail if now.outcome == "skipped" else "it did not pass in both runs"
        return Checked("skipped", reason, result)
    notes = "" if result else "\n".join(each.message for each in found)
    return Checked("passed", notes, result, error=now.error)


def _lost(before: Checked, now: Checked) -> list[str]:
    names = [kind.name for kind in KINDS]
    was, made = (
        {f"{each.kind} check {each.name}" for each in test.findings if each.kind in names}
        for test in (before, now)
    )
    return sorted(was - made)


def _is_broken(test: Checked) -> bool:
    return test.outcome == "failed" and not test.acceptable


def _error(before: float | None, now: float | None) -> Iterator[Finding]:
    if before and now and max(now / before, before / now) > _NOTABLE_ERROR_CHANGE:
        text = f"relative error: {before:.2g} -> {now:.2g}"
        yield Finding("error", "1", "larger" if now > _WORSE_ERROR * before else "moved", text)


def _checks(before: TestResult, now: TestResult, threshold: float) -> Iterator[Finding]:
    torches = (before.versions.torch, now.versions.torch)
    for kind in KINDS:
        was = before.observed.of(kind.name)
        for name, record in now.observed.of(kind.name).items():
            if name in was:
                yield from kind.compare(was[name], record, Context(name, threshold, torches))
