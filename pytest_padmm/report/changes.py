"""A check's time and memory beside those that it was compared with."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..cost.price import memory_text
from ..cost.price.rates import Rates
from ..cost.price.timeline import Bar
from ..gate.compare import cost, latency_verdicts, older_cost
from ..gate.schema.baselines import Entry, Latency, StoredCost
from ..gate.schema.results import TestResult
from .findings import cost_text
from .findings.cost_text import CauseText, duration

_GIB, _MIB = 2**30, 2**20


@dataclass(frozen=True)
class LatencyChange:
    """A latency beside an earlier one, which `side` names."""

    name: str
    before: Latency
    now: Latency
    side: str
    verdict: str = ""

    @functools.cached_property
    def judged(self) -> latency_verdicts.LatencyJudgement:
        return latency_verdicts.judge(self.before, self.now, 0)

    @property
    def ratio(self) -> float:
        return self.judged.ratio

    @property
    def time_text(self) -> str:
        return f"{_time_text(self.before.median_us, self.now.median_us)}, measured"

    @property
    def memory_text(self) -> str:
        if self.before.peak_bytes is None or self.now.peak_bytes is None:
            return ""
        return _memory_text(self.before.peak_bytes, self.now.peak_bytes)


@dataclass(frozen=True)
class CostChange:
    """A cost beside an earlier one, which `side` names. A new cost is beside itself."""

    name: str
    before: StoredCost
    now: StoredCost
    side: str
    threshold: float

    @property
    def rates(self) -> Rates:
        return cost.rates_of(self.now)

    @functools.cached_property
    def judged(self) -> cost.CostJudgement:
        return cost.judge(*older_cost.comparable(self.before, self.now), self.rates, self.threshold)

    @property
    def ratio(self) -> float:
        before, now = self.judged.step_us
        return now / before if before else 1.0

    @property
    def time_text(self) -> str:
        text = _time_text(*self.judged.step_us)
        return text if self.judged.timelines else f"{text} in kernels"

    @property
    def memory_text(self) -> str:
        now = self.now.counts.peak_bytes
        before = self.judged.before.peak_bytes or now  # an older baseline's is not compared
        return _memory_text(before, now, self.rates.memory_bytes)

    @property
    def summary(self) -> str:
        """The change in words, to follow `Against the base,`."""
        text = f"the step {'takes' if '->' in self.time_text else 'still takes'} {self.time_text}"
        if timelines := self.judged.timelines:
            text += f", and {timelines[1].limit} limits it. "
            text += f"Its kernels take {_time_text(*self.judged.kernels_us)}"
        if any(self.judged.communication.total_us):
            exposed = _time_text(*self.judged.communication.exposed_us)
            text += f", and the communication that they do not hide takes {exposed}"
        return f"{text}."

    @property
    def causes(self) -> list[tuple[str, CauseText]]:
        """The causes by cost, each with that cost in words. Memory leads if only it has changed."""
        judged = self.judged
        found = [
            ("unknown" if each.added_us is None else duration(each.added_us, "+"), each)
            for each in cost_text.explain(judged)
        ]
        if judged.memory:
            added = judged.now.peak_bytes - judged.before.peak_bytes
            size = f"{'+' if added > 0 else '-'}{memory_text.size_text(abs(added))}"
            details = cost_text.memory_details(judged.before, judged.now, self.rates)
            cause = CauseText(0, f"peak memory: {self.memory_text}", details)
            found.insert(len(found) if judged.slower or judged.step else 0, (size, cause))
        return found

    @functools.cached_property
    def timelines(self) -> dict[str, tuple[Bar, ...]]:
        """The bars of both sides, unless one has none."""
        sides = zip((self.side, "now"), self.judged.timelines or (), strict=False)
        return {side: timeline.bars() for side, timeline in sides}

    def largest(self, count: int) -> dict[str, tuple[float, float]]:
        """Return the modules that changed most, then the slowest. A last row sums up the rest."""
        modules = cost.by_module(self.before, self.now)

        def rank(module: str) -> tuple[float, float]:
            before, now = modules[module]
            return -round(abs(now - before), 3), -now

        rows = [(module, modules[module]) for module in sorted(modules, key=rank)]
        if len(rows) > count:
            rest = dict(rows[count - 1 :])
            rows[count - 1 :] = [(f"({len(rest)} others)", _sum_sides(rest.values()))]
        return dict(rows)


Change = CostChange | LatencyChange


def timed_checks(result: TestResult) -> list[tuple[str, str]]:
    """Return the kind and the name of each check that has a time."""
    return [check for check in result.observed.checks if check[0] in ("cost", "latency")]


def change(result: TestResult, kind: str, name: str, against_base: bool = True) -> Change:
    """Put a check beside the base, or else its baseline, or else the one that it has replaced."""
    now: Any = result.observed.of(kind)[name]
    entries = [("base", result.base)] if against_base else []
    entries += [("baseline", result.stored), ("baseline", result.replaced or Entry())]
    earlier = ((side, each.of(kind)[name]) for side, each in entries if name in each.of(kind))
    side, before = next(earlier, ("now", now))
    if kind == "cost":
        found = CostChange(name, before, now, side, result.threshold)
        # Only a part of the step is compared with an older baseline, so show the whole of it.
        if not before.counts.order and found.judged.status == "same":
            return CostChange(name, now, now, "now", result.threshold)
        return found
    if before[0].method != now[0].method:
        side, before = "now", now
    statuses = (
        each.status
        for each in result.findings
        if (each.kind, each.name, each.against_base) == (kind, name, side == "base")
    )
    return LatencyChange(name, before[0], now[0], side, next(statuses, ""))


def _sum_sides(times: Collection[tuple[float, float]]) -> tuple[float, float]:
    return sum(before for before, _ in times), sum(now for _, now in times)


def _time_text(before_us: float, now_us: float) -> str:
    before, now = duration(before_us), duration(now_us)
    percent = f"{now_us / before_us - 1:+.1%}" if before_us else "from nothing"
    if before == now or percent[1:] == "0.0%":
        return now
    return f"{before} -> {now} ({percent})"


def _memory_text(before: int, now: int, capacity: int = 0) -> str:
    """Describe a peak. The GPU's size is given if the peak has changed, or fills half of it."""
    unit, size = ("GiB", _GIB) if max(before, now) >= _GIB else ("MiB", _MIB)
    digits = 1 if max(before, now) >= size else 3
    was, is_now = (f"{each / size:.{digits}f}" for each in (before, now))
    if was == is_now and abs(now - before) > 0.01 * before:
        was, is_now = (f"{each / size:.{digits + 1}f}" for each in (before, now))
    text = f"{is_now} {unit}" if was == is_now else f"{was} -> {is_now} {unit}"
    if capacity and (was != is_now or now > capacity / 2):
        text += f" of {capacity // _GIB}" if unit == "GiB" else f" of {capacity // _GIB} GiB"
    return text
