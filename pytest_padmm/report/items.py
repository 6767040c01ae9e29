"""The tests of a report that are worth showing, worst first."""

import collections
import difflib
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from ..gate.compare import cost, latency_verdicts
from ..gate.schema.reports import Checked, Report
from ..gate.schema.results import TestResult
from . import causes
from .terminal import is_shown, totals


@dataclass(frozen=True)
class Change:
    """One latency beside its baseline."""

    name: str
    judged: latency_verdicts.LatencyJudgement
    verdict: str


@dataclass(frozen=True)
class CostChange:
    """One cost beside its baseline: each module's estimate, then and now."""

    name: str
    modules: dict[str, tuple[float, float]]

    @property
    def ratio(self) -> float:
        before, now = (sum(each[side] for each in self.modules.values()) for side in (0, 1))
        return now / before if before else 1.0

    def largest(self, count: int) -> dict[str, tuple[float, float]]:
        """Those that changed most, and then the costliest. The others are added up."""
        rows = sorted(
            self.modules.items(),
            key=lambda row: (-round(abs(row[1][1] - row[1][0]), 3), -row[1][1]),
        )
        if len(rows) <= count:
            return dict(rows)
        rest = [times for _, times in rows[count - 1 :]]
        before, now = (sum(each[side] for each in rest) for side in (0, 1))
        return {**dict(rows[: count - 1]), f"({len(rest)} others)": (before, now)}


@dataclass(frozen=True)
class Item:
    name: str
    test: Checked
    text: str
    changes: list[Change]
    code: list[str]  # a unified diff of the generated code's outline
    costs: list[CostChange]

    @property
    def worst(self) -> float:
        ratios = (
            *(each.judged.ratio for each in self.changes),
            *(each.ratio for each in self.costs),
        )
        return max(ratios, default=1.0)


def items(report: Report) -> list[Item]:
    """Wrong results, then regressions by what they cost, then what is only of interest."""
    found = []
    for name, test in report.tests.items():
        findings = test.findings
        text = causes.text(filter(is_shown, findings))
        text = test.detail if test.outcome == "failed" or not findings else text
        if text and (test.outcome not in ("skipped", "xfailed") or findings):
            changes = list(_changes(test.result)) if test.result else []
            code = list(_code(test.result)) if test.result else []
            costs = list(_costs(test.result)) if test.result else []
            found.append(Item(name, test, text, changes, code, costs))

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


def _costs(result: TestResult) -> Iterator[CostChange]:
    for each in result.findings:
        before, now = (entry.cost.get(each.name) for entry in (result.stored, result.observed))
        if each.kind == "cost" and is_shown(each) and before and now:
            yield CostChange(each.name, cost.by_module(before, now))


def _code(result: TestResult) -> Iterator[str]:
    for name, now in result.observed.padding.items():
        before = result.stored.padding.get(name)
        if before and before.outline and now.outline:
            yield from difflib.unified_diff(
                before.outline, now.outline, "baseline", "now", lineterm=""
            )
