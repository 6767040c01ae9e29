"""Pick the tests of a report that are worth showing, worst first."""

import collections
import difflib
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from ..cost.price.timeline import Bar
from ..gate.compare import cost, latency_verdicts, older_cost
from ..gate.schema.baselines import StoredCost
from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import TestResult
from . import causes
from .terminal import is_shown, totals


@dataclass(frozen=True)
class LatencyChange:
    """A latency beside its baseline."""

    name: str
    judged: latency_verdicts.LatencyJudgement
    verdict: str


@dataclass(frozen=True)
class CostChange:
    """A cost beside its baseline: each module's estimate, before and now."""

    name: str
    modules: dict[str, tuple[float, float]]
    step_us: tuple[float, float]
    timelines: dict[str, tuple[Bar, ...]]  # "baseline" and "now", unless a side has none

    @property
    def ratio(self) -> float:
        before, now = self.step_us
        return now / before if before else 1.0

    def largest(self, count: int) -> dict[str, tuple[float, float]]:
        """Return the modules that changed most, then the slowest. A last row sums up the rest."""

        def rank(module: str) -> tuple[float, float]:
            before, now = self.modules[module]
            return -round(abs(now - before), 3), -now

        rows = [(module, self.modules[module]) for module in sorted(self.modules, key=rank)]
        if len(rows) > count:
            rest = dict(rows[count - 1 :])
            rows[count - 1 :] = [(f"({len(rest)} others)", _sum_sides(rest.values()))]
        return dict(rows)


def _sum_sides(times: Collection[tuple[float, float]]) -> tuple[float, float]:
    return sum(before for before, _ in times), sum(now for _, now in times)


@dataclass
class Item:
    """A test as the reports show it."""

    name: str
    test: TestRecord
    text: str
    latencies: list[LatencyChange] = field(default_factory=list)
    costs: list[CostChange] = field(default_factory=list)
    code: list[str] = field(default_factory=list)  # a unified diff of the generated code's outline


def worst_first(report: Report) -> list[Item]:
    """List wrong results, then regressions by their size, then tests that only have remarks."""
    items = []
    for name, test in report.tests.items():
        if test.outcome == "failed" or (test.outcome == "passed" and not test.findings):
            text = test.detail
        else:
            text = causes.text(filter(is_shown, test.findings))
        if text:
            items.append(Item(name, test, text))
            if test.result:
                _add_changes(items[-1], test.result)
    return sorted(items, key=_rank)


def _add_changes(item: Item, result: TestResult) -> None:
    before, now = result.stored, result.observed
    for finding in result.findings:
        name = finding.name
        if finding.kind == "latency" and name in before.latency and name in now.latency:
            judged = latency_verdicts.judge(before.latency[name][0], now.latency[name][0], 0)
            item.latencies.append(LatencyChange(name, judged, finding.status))
        if finding.kind == "cost" and is_shown(finding) and name in before.cost.keys() & now.cost:
            item.costs.append(_cost_change(name, before.cost[name], now.cost[name]))
    for name, new in now.padding.items():
        old = before.padding.get(name)
        if old and old.outline and new.outline:
            diff = difflib.unified_diff(old.outline, new.outline, "baseline", "now", lineterm="")
            item.code += diff


def _cost_change(name: str, before: StoredCost, now: StoredCost) -> CostChange:
    judged = cost.judge(*older_cost.comparable(before, now), cost.rates_of(now), threshold=0)
    sides = zip(("baseline", "now"), judged.timelines or (), strict=False)
    timelines = {side: timeline.bars() for side, timeline in sides}
    return CostChange(name, cost.by_module(before, now), judged.step_us, timelines)


def _rank(item: Item) -> tuple[bool, bool, float, str]:
    is_regression = item.test.acceptable or any(each.is_regression for each in item.test.findings)
    ratios = [each.judged.ratio for each in item.latencies] + [each.ratio for each in item.costs]
    return item.test.outcome != "failed", is_regression, -max(ratios, default=1.0), item.name


def listing(report: Report) -> Iterator[str]:
    """Yield the report as lines for a terminal."""
    for item in worst_first(report):
        yield f"{item.test.outcome}: {item.name}\n{textwrap.indent(item.text, '  ')}"
    yield from totals(report)
    yield headline(report)


def headline(report: Report) -> str:
    outcomes = collections.Counter(test.outcome for test in report.tests.values())
    counts = [f"{count} {outcome}" for outcome, count in sorted(outcomes.items())]
    if report.other_failures:
        counts.append(f"{len(report.other_failures)} other failed")
    return f"padmm {'failed' if report.is_red else 'passed'}: {', '.join(counts) or 'no tests'}"
