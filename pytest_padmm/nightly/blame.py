"""Compare a night's report with the last measured commit, and name each regression's commit."""

from collections.abc import Collection

from msgspec.structs import replace

from ..gate.compare.kinds import is_timed
from ..gate.schema.baselines import Entry
from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import Accepted
from ..launch.history import GitHistory
from .bisection import Bisection, Measure, Regression, compared, has_failed, outcome, worsening

_CAUSE_LINES = 3


def with_commits(
    report: Report, history: GitHistory, measured: Collection[str], measure: Measure, seconds: float
) -> Report:
    """Judge the report of HEAD. `measured` has the first eight digits of the history's commits."""
    line = history.git("rev-list", "--first-parent", "--reverse", "HEAD").split()
    earlier = [index for index, commit in enumerate(line[:-1]) if commit[:8] in measured]
    start, reports = max(earlier, default=len(line) - 1), {line[-1]: report}
    if earlier:
        reports[line[start]] = measure(line[start], ())
    before = reports[line[start]]
    names = dict.fromkeys([*report.tests, *report.other_failures, *before.tests])
    suspects = _suspects(names, before, report)
    # A timing that the gate has not confirmed may be noise, so measure it once more.
    if timed := [name for name in suspects if _is_unconfirmed(report.tests.get(name))]:
        confirmed = _suspects(timed, before, measure(line[-1], timed))
        suspects = [name for name in suspects if name in confirmed or name not in timed]

    tests, others = dict(report.tests), dict(report.other_failures)
    bisection = Bisection(history, measure, reports, suspects, seconds)
    for name in names:
        was, now = outcome(before, name), outcome(report, name)
        if now is None or (name in timed and name not in suspects):
            continue
        is_new = any(each.status == "new" for each in now.findings)
        if earlier and was and was.acceptable and now.outcome != "failed":
            now = _against(line[start], was, now) if is_new or name in suspects else now
        elif is_new and not (earlier and was is None):
            why = f"it did not run at {line[start][:7]}" if earlier else "the history starts here"
            now = replace(now, notes=(*now.notes, f"a check had nothing to compare with: {why}"))
        if name in suspects:
            now = _blamed(now, name, bisection.regressions(name, line, start), bisection, history)
        if name in others:
            others[name] = now.detail
        else:
            tests[name] = now
    return replace(report, tests=tests, other_failures=others)


def _against(commit: str, before: TestRecord, now: TestRecord) -> TestRecord:
    """Judge a test as `--padmm-base` would, with an earlier commit as its base."""
    record = compared(before, now)
    if not (result := record.result):
        return record
    findings = [replace(each, against_base=True) for each in result.findings]
    result = replace(result, findings=findings, base=result.stored, stored=Entry())
    note = f"the base is {commit[:7]}, the last commit in the history"
    return replace(record, result=result, notes=(*record.notes, note))


def _suspects(names: Collection[str], before: Report, now: Report) -> list[str]:
    pairs = {name: (outcome(before, name), outcome(now, name)) for name in names}
    return [name for name, pair in pairs.items() if has_failed(pair[1]) or worsening(*pair)]


def _is_unconfirmed(record: TestRecord | None) -> bool:
    if record is None or record.outcome == "failed":
        return False
    return any(is_timed(each.kind) for each in record.findings)


def _blamed(
    record: TestRecord, test: str, found: list[Regression], search: Bisection, history: GitHistory
) -> TestRecord:
    """Put the commits before a test's failure. Pass it if each accepted its own change."""
    lines, acceptances, tonight = [], [], search.record(history.commit("HEAD"), test)
    ends = [each.good for each in found[1:]] + ["HEAD"]
    for regression, end in zip(found, ends, strict=False):
        before = search.record(regression.good, test) if regression.good else None
        now = search.record(regression.bad, test)
        acceptances.append(_acceptance(test, regression, end, before, tonight, history))
        text = _describe(regression, before, now, history)
        if acceptances[-1]:
            text += ", which accepts it"
        if regression.cause and (len(found) > 1 or regression.cause not in record.detail):
            first, *more = map(str.strip, regression.cause.splitlines()[:_CAUSE_LINES])
            text = "; ".join([f"{text}: {first}", *more])
        lines.append(text)
    if has_failed(tonight) or not (record.result and acceptances and all(acceptances)):
        return replace(record, detail="\n".join([*lines, record.detail]))
    findings = [
        replace(each, accepted=acceptances[-1]) if each.is_regression else each
        for each in record.findings
    ]
    result = replace(record.result, findings=findings)
    return replace(
        record, outcome="passed", detail="", result=result, notes=(*lines, *record.notes)
    )


def _acceptance(
    test: str,
    regression: Regression,
    end: str,
    before: TestRecord | None,
    tonight: TestRecord | None,
    history: GitHistory,
) -> Accepted | None:
    """Return how a change was accepted: by a new baseline that holds, or by a trailer.

    The trailer came with the change, or later on its line, before the next change after `end`.
    """
    if not (before and tonight and tonight.acceptable):
        return None
    arrival = regression.merge or regression.bad
    commits = history.git("rev-list", f"{regression.good}..{arrival}").split()
    commits += history.git("rev-list", "--first-parent", f"{regression.bad}..{end}").split()
    for trailer in reversed(history.trailers(regression.good)):
        if trailer.matches([test]) and trailer.commit in commits:
            return Accepted("trailer", trailer.commit)
    is_recorded = _has_new_baseline(before, tonight) and not has_failed(tonight)
    return Accepted("baseline", arrival) if is_recorded else None


def _has_new_baseline(before: TestRecord | None, now: TestRecord | None) -> bool:
    stored = [each.result.stored if each and each.result else None for each in (before, now)]
    return bool(stored[1] and stored[1].checks and stored[0] != stored[1])


def _describe(
    regression: Regression, before: TestRecord | None, now: TestRecord | None, history: GitHistory
) -> str:
    def named(commit: str) -> str:
        return history.git("show", "--no-patch", '--format=%h ("%s")', commit)

    good, bad = regression.good, regression.bad
    if not good:
        return f"it already fails at commit {named(bad)}, and {regression.doubt}"
    if regression.doubt:
        return f"caused by the commits after {named(good)} up to {named(bad)}: {regression.doubt}"
    if before is None or (has_failed(now) and _has_new_baseline(before, now)):
        return (
            f"it fails even at commit {named(bad)}, which added it or recorded its baseline, "
            "so the environment may have changed since"
        )
    merge = f", merged by {named(regression.merge)}" if regression.merge else ""
    return f"caused by commit {named(bad)}{merge}"
