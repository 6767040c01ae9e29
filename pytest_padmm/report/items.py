"""Pick the tests of a report that are worth showing, worst first."""

import collections
import difflib
import functools
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import Finding
from . import causes, changes, run_notes
from .causes import is_shown
from .changes import Change, CostChange, LatencyChange
from .markup import Bullet, notes


@dataclass
class Item:
    """A test as the reports show it. `text` is all of it, for a terminal."""

    name: str
    test: TestRecord
    text: str

    @functools.cached_property
    def findings(self) -> list[Finding]:
        return causes.distinct(filter(is_shown, self.test.findings))

    @functools.cached_property
    def costs(self) -> list[CostChange]:
        """The costs that changed, and those that an update changed."""
        found = [self._change(each) for each in self.findings if _is_changed_cost(each)]
        return [each for each in found if isinstance(each, CostChange)] or _updated_costs(self.test)

    @functools.cached_property
    def latencies(self) -> list[LatencyChange]:
        timed = {each.name: each for each in self.test.findings if each.kind == "latency"}
        found = map(self._change, timed.values())
        return [each for each in found if isinstance(each, LatencyChange) and each.side != "now"]

    @property
    def error(self) -> str:
        """The part of its failure that no finding gives."""
        if self.test.outcome != "failed" and self.test.findings:
            return ""
        advice = self.test.result.advice if self.test.result else []
        texts = [causes.text(self.test.findings), *(each.message for each in self.test.findings)]
        known = {_without_folders(line) for line in "\n".join([*texts, *advice]).splitlines()}
        if not any(map(is_shown, self.test.findings)):
            known = set(advice)
        lines = self.test.detail.splitlines()
        return "\n".join(line for line in lines if _without_folders(line) not in known).strip()

    @property
    def base_failure(self) -> tuple[str, str]:
        """The sentence that says that the base cannot run, and its error."""
        message = next((each.message for each in self.findings if each.status == "no base"), "")
        title, _, error = message.partition("\n")
        return title, textwrap.dedent(error)

    @property
    def notes(self) -> list[Bullet]:
        """The findings that are no change in cost."""
        others = (e for e in self.findings if not _is_changed_cost(e) and e.status != "no base")
        return notes(causes.with_short_paths(each.message) for each in others)

    @property
    def acceptances(self) -> list[str]:
        accepted = filter(None, (each.accepted for each in self.test.findings))
        return list(dict.fromkeys(map(causes.acceptance_and_means, accepted)))

    @property
    def advice(self) -> list[tuple[str, str]]:
        """What to do about its failure: each sentence, with the text to type if there is any."""
        lines = self.test.result.advice if self.test.result and self.test.acceptable else []
        parts = (line.partition(": ") for line in lines)
        return [(words, typed) for words, _, typed in parts if not words.startswith("compared")]

    @property
    def code(self) -> list[str]:
        """A unified diff of the generated code's outline."""
        lines: list[str] = []
        if result := self.test.result:
            for name, new in result.observed.padding.items():
                side = "base" if name in result.base.padding else "baseline"
                old = result.base.padding.get(name) or result.stored.padding.get(name)
                if old and old.outline and new.outline:
                    lines += difflib.unified_diff(
                        old.outline, new.outline, side, "now", lineterm=""
                    )
        return lines

    def _change(self, finding: Finding) -> Change | None:
        result = self.test.result
        if not (result and finding.name in result.observed.of(finding.kind)):
            return None
        return changes.change(result, finding.kind, finding.name, finding.against_base)


def _is_changed_cost(finding: Finding) -> bool:
    return finding.kind == "cost" and finding.status in ("slower", "faster", "changed")


def _without_folders(line: str) -> str:
    """Make a line the same whether or not its paths were shortened."""
    return " ".join(word.rpartition("/")[2].lstrip("(") for word in line.split())


def _updated_costs(test: TestRecord) -> list[CostChange]:
    if not (test.result and test.result.replaced) or test.result.base.checks:
        return []
    names = test.result.replaced.cost.keys() & test.result.observed.cost.keys()
    found = (changes.change(test.result, "cost", name) for name in sorted(names))
    return [e for e in found if isinstance(e, CostChange) and e.judged.status != "same"]


def worst_first(report: Report) -> list[Item]:
    """List wrong results, regressions and accepted changes by their size, then other remarks."""
    items = []
    for name, test in report.tests.items():
        if test.outcome == "failed" or (test.outcome == "passed" and not test.findings):
            text = test.detail
        else:
            text = causes.text(filter(is_shown, test.findings))
        if text or _updated_costs(test):
            items.append(Item(name, test, text))
    return sorted(items, key=_rank)


def _rank(item: Item) -> tuple[bool, bool, float, str]:
    is_regression = item.test.acceptable or any(each.is_regression for each in item.test.findings)
    ratios = [each.ratio for each in item.latencies] + [each.ratio for each in item.costs]
    return item.test.outcome != "failed", is_regression, -max(ratios, default=1.0), item.name


def listing(report: Report) -> Iterator[str]:
    """Yield the report as lines for a terminal."""
    for item in worst_first(report):
        if item.text:
            yield f"{item.test.outcome}: {item.name}\n{textwrap.indent(item.text, '  ')}"
    yield from run_notes.remarks(report)
    yield from run_notes.warnings(report)
    yield headline(report)


def headline(report: Report) -> str:
    outcomes = collections.Counter(test.outcome for test in report.tests.values())
    counts = [f"{count} {outcome}" for outcome, count in sorted(outcomes.items())]
    if report.other_failures:
        counts.append(f"{len(report.other_failures)} other failed")
    text = f"padmm {'failed' if report.is_red else 'passed'}: {', '.join(counts) or 'no tests'}"
    accepted = sum(any(each.accepted for each in test.findings) for test in report.tests.values())
    return f"{text} ({accepted} with an accepted change)" if accepted else text
