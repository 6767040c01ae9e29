"""The tests of a report that are worth showing, worst first."""

import collections
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from ..gate.compare import latency_verdicts
from ..gate.compare.kinds import KINDS
from ..gate.schema.reports import Checked, Report
from ..gate.schema.results import TestResult
from .terminal import is_shown, totals


@dataclass(frozen=True)
class Change:
    """One latency beside its baseline."""

    name: str
    judged: latency_verdicts.LatencyJudgement
    verdict: str


@dataclass(frozen=True)
class Item:
    name: str
    test: Checked
    text: str
    changes: list[Change]
    code: list[str]  # a unified diff of the generated code's outline

    @property
    def worst(self) -> float:
        return max((change.judged.ratio for change in self.changes), default=1.0)


def items(report: Report) -> list[Item]:
    """Wrong results, then regressions by what they cost, then what is only of interest."""
    found = []
    for name, test in report.tests.items():
        findings = test.findings
        text = "\n".join(each.message for each in findings if is_shown(each))
        text = test.detail if test.outcome == "failed" or not findings else text
        if text and (test.outcome not in ("skipped", "xfailed") or findings):
            changes = list(_changes(test.result)) if test.result else []
            code = list(_code(test.result)) if test.result else []
            found.append(Item(name, test, text, changes, code))

    def rank(item: Item) -> tuple[bool, bool, float, str]:
        only_gated = item.test.acceptable or any(each.is_regression for each in item.test.findings)
        return item.test.outcome != "failed", only_gated, -item.worst, item.name

    return sorted(found, key=rank)


def listing(report: Report) -> Iterator[str]:
    """The report as lines for a terminal."""
    for item in items(report):
        yield f"{item.test.outcome}: {item.name}\n{textwrap.indent(item.text, '  ')}"
    yield from totals(report)
    yield headline(report)


def headline(report: Report) -> str:
    counts = collections.Counter(test.outcome for test in report.tests.values())
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    if others := len(report.other_failures):
        tally = ", ".join(filter(None, [tally, f"{others} other failed"]))
    return f"padmm {'failed' if report.is_red else 'passed'}: {tally or 'no tests'}"


def _changes(result: TestResult) -> Iterator[Change]:
    for each in result.findings:
        sides = [entry.latency.get(each.name) for entry in (result.stored, result.observed)]
        if each.kind == "latency" and sides[0] and sides[1]:
            yield Change(
                each.name, latency_verdicts.judge(sides[0][0], sides[1][0], 0), each.status
            )


def _code(result: TestResult) -> Iterator[str]:
    for kind in KINDS:
        stored = result.stored.of(kind.name)
        for name, now in result.observed.of(kind.name).items():
            if name in stored:
                yield from kind.diff(stored[name], now)
