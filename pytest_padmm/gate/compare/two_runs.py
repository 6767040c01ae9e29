"""What moved between two reports, as a report of its own."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..schema.baselines import KINDS, Entry
from ..schema.reports import FORMAT, Checked, Report, TestOutcome
from ..schema.results import Finding, TestResult
from . import findings, latency, ratios
from . import latency_text as words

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
    return Report(FORMAT, targets, tests, errors)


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
    was, made = (
        {f"{each.kind} check {each.name}" for each in test.findings if each.kind in KINDS}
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
    was, torches = before.observed, (before.versions.torch, now.versions.torch)
    for name, padding in now.observed.padding.items():
        if name in was.padding:
            yield findings.of_padding(name, was.padding[name], padding, *torches)
    for name, (time, *_) in now.observed.latency.items():
        if name in was.latency:
            earlier = was.latency[name][0]
            doubted = replace(time, disturbance=time.disturbance or earlier.disturbance)
            judged = latency.judge(earlier, doubted, threshold)
            yield Finding("latency", name, judged.verdict, words.verdict(judged, confirmed=False))
            yield from findings.of_memory(name, earlier, time)
    for name, ratio in now.observed.ratio.items():
        if name in was.ratio:
            doubt = ratio.disturbance or was.ratio[name].disturbance
            judgement = ratios.judge(was.ratio[name], replace(ratio, disturbance=doubt), threshold)
            yield Finding(
                "ratio", name, judgement.verdict, words.ratio(name, judgement, confirmed=False)
            )
