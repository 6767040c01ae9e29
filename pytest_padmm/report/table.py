"""The table that opens a report: each test's step, peak memory and verdict."""

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..gate.compare.kinds import finding_check
from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import Finding
from . import causes, changes
from .changes import Change, CostChange

Tone = Literal["failed", "accepted", "notable", "better", "quiet"]
_ORDER = ("failed", "accepted", "notable", "better", "quiet")
_FAILURES = {
    "no base": "the base cannot run",
    "lost": "check removed",
    "missing": "no baseline",
    "changed": "padding changed",
    "slower": "slower",
    "larger": "more memory",
}
# By the status of a finding. The first that a check has is its verdict.
_PASSES: dict[str, tuple[str, Tone]] = {
    "inconclusive": ("inconclusive", "notable"),
    "faster": ("faster", "better"),
    "smaller": ("less memory", "better"),
    "new": ("new", "notable"),
    "missing": ("no baseline", "notable"),
    "recorded": ("recorded", "notable"),
    "flipped": ("flipped", "notable"),
    "same": ("same", "quiet"),
    "empty": ("nothing to check", "notable"),
}


class RowVerdict(NamedTuple):
    text: str
    tone: Tone


@dataclass(frozen=True)
class TableRow:
    test: str  # its id
    label: str
    verdict: RowVerdict
    change: Change | None = None


def rows(report: Report, ranked: Sequence[str]) -> list[TableRow]:
    """List a row for each check with a time, and for each other test. `ranked` tests come first."""
    removed = report.base.removed if report.base else ()
    labels = short_names([*report.tests, *report.other_failures, *removed], list(report.targets))
    found = [row for name, test in report.tests.items() for row in _rows(name, labels[name], test)]
    failed, gone = RowVerdict("failed", "failed"), RowVerdict("removed", "notable")
    found += (TableRow(name, labels[name], failed) for name in report.other_failures)
    found += (TableRow(name, labels[name], gone) for name in removed)
    places = {name: place for place, name in enumerate(ranked)}

    def rank(row: TableRow) -> tuple[int, int, bool, str]:
        tone = _ORDER.index(row.verdict.tone)
        return tone, places.get(row.test, len(places)), row.change is None, row.test

    return sorted(found, key=rank)


def short_names(ids: Sequence[str], targets: Sequence[str]) -> dict[str, str]:
    """Drop each test's file, and a target that all tests share, unless two names would be equal."""
    names = {each: each.partition("::")[2] or each for each in ids}
    used = [target for target in targets if any(each.endswith(f"{target}]") for each in ids)]
    if len(used) == 1:
        suffix = re.compile(rf"\[{re.escape(used[0])}\]$|-{re.escape(used[0])}(?=\]$)")
        names = {each: suffix.sub("", name) for each, name in names.items()}
    counts = collections.Counter(names.values())
    return {each: name if counts[name] == 1 else each for each, name in names.items()}


def count_verdicts(hidden: Sequence[TableRow]) -> str:
    counts = collections.Counter(row.verdict.text for row in hidden)
    return ", ".join(f"{count} {text}" for text, count in counts.most_common())


def _rows(name: str, label: str, test: TestRecord) -> Iterator[TableRow]:
    checks = changes.timed_checks(test.result) if test.result else []
    if not (test.result and checks):
        yield TableRow(name, label, verdict(test, test.findings))
        return
    for kind, check in checks:
        others = set(checks) - {(kind, check)}
        findings = [each for each in test.findings if finding_check(each) not in others]
        change = changes.change(test.result, kind, check)
        suffix = "" if not others else f" ({kind} {check})" if check.isdigit() else f" ({check})"
        yield TableRow(name, label + suffix, verdict(test, findings, change), change)


def verdict(test: TestRecord, findings: list[Finding], change: Change | None = None) -> RowVerdict:
    """Judge a test by some of its findings."""
    regressions = [each for each in findings if each.is_regression]
    if test.outcome == "failed":
        if test.is_broken and not (regressions and test.detail.startswith(regressions[0].message)):
            return RowVerdict("failed", "failed")
        if regressions:
            return RowVerdict(_regression(regressions, findings, change), "failed")
        if not any(each.is_regression for each in test.findings):
            lacking = (each.status for each in test.findings if each.status in ("lost", "missing"))
            return RowVerdict(_FAILURES.get(next(lacking, ""), "failed"), "failed")
    if test.outcome == "xfailed":
        return RowVerdict("expected to fail", "notable")
    for each in findings:
        if each.accepted:
            text = causes.acceptance(each.accepted)
            if each.status in ("no base", "lost"):
                text += f": {_FAILURES[each.status]}"
            return RowVerdict(text, "accepted")
    return _passing_verdict(test, findings, change)


def _regression(regressions: list[Finding], findings: list[Finding], change: Change | None) -> str:
    of_base = [each for each in regressions if each.against_base]
    if not of_base and any(each.against_base for each in findings):
        return "stored baseline out of date"
    first = min(of_base or regressions, key=lambda each: each.kind == "padding")
    if first.kind == "error":
        return "larger error"
    if (first.kind, first.status) == ("cost", "changed"):
        return "changed, at an unknown cost"
    if first.status == "slower" and isinstance(change, CostChange) and change.judged.memory > 0:
        return "slower, more memory" if change.judged.slower else "more memory"
    return _FAILURES[first.status]


def _passing_verdict(
    test: TestRecord, findings: list[Finding], change: Change | None
) -> RowVerdict:
    of_base = [each for each in findings if each.against_base]
    statuses = {each.status for each in of_base or findings if each.kind != "comparison"}
    if test.outcome == "skipped" and not statuses & {"missing", "inconclusive"}:
        return RowVerdict("skipped", "notable")
    status = next((each for each in _PASSES if each in statuses), None)
    if status == "recorded" and change and change.side == "baseline":
        return RowVerdict("updated", "notable")
    if status == "faster" and isinstance(change, CostChange):
        judged = change.judged
        if judged.memory < 0 and judged.step >= 0 and judged.kernels >= 0:
            status = "smaller"
    return RowVerdict(*_PASSES[status]) if status else RowVerdict("passed", "quiet")
