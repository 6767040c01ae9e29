"""The cost check: did this change make the step dearer?"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ...cost import estimate
from ...cost.counts import CountedKernel, Counts, Stall, starred
from ...cost.rates import Rates, rates_for
from ...cost.slow_paths import SlowPaths
from ...rules.gpus import GPUS
from ..schema.baselines import StoredCost
from ..schema.results import Finding, TestResult
from . import cost_text
from .cost_causes import Cause, causes, new_stalls
from .kind import CheckKind, Context, Reading

T = TypeVar("T", CountedKernel, Stall)
SLOW_PATH_SHARE = 0.01  # of the step
_STALLS = {"graph_breaks": "graph break", "host_syncs": "host sync", "recompiles": "recompile"}


def record(counts: Counts, target: str, rates: Rates) -> StoredCost:
    """Repeated layers become one entry, so that a baseline does not grow with a model's depth."""
    stalls = {name: _grouped(getattr(counts, name)) for name in _STALLS}
    peak = collections.Counter[str]()
    for module, size in counts.peak.items():
        peak[starred(module)] += size
    return StoredCost(Counts(_grouped(counts.kernels), dict(peak), **stalls), target, rates)


def _grouped(items: Iterable[T]) -> tuple[T, ...]:
    groups: dict[object, T] = {}
    for item in items:
        module = starred(item.module)
        key = (module, item.work if isinstance(item, CountedKernel) else (item.reason, item.source))
        first = groups.get(key) or replace(item, module=module, calls=0)
        groups[key] = replace(first, calls=first.calls + item.calls)
    return tuple(groups.values())


@dataclass(frozen=True)
class CostJudgement:
    before_us: float
    now_us: float
    causes: list[Cause]
    time: int  # 1 if the estimate grew past the threshold, and -1 if it shrank as far
    memory: int  # the same for the peak
    slower: bool  # or it has a new stall or slow path
    better: bool

    @property
    def worse(self) -> bool:
        return self.slower or self.memory > 0


def rates_of(now: StoredCost) -> Rates:
    """Both sides are priced with the present rates, so a new calibration moves neither alone."""
    return now.rates or rates_for(GPUS.get(now.target, GPUS["sm_90"]))


def judge(before: Counts, now: Counts, rates: Rates, threshold: float) -> CostJudgement:
    def beyond(was: float, is_now: float) -> int:
        return (is_now > was * (1 + threshold / 100)) - (was > is_now * (1 + threshold / 100))

    before_us, now_us = (estimate.total_us(each.kernels, rates) for each in (before, now))
    stalls = _stall_causes(before, now)
    found = causes(before.kernels, now.kernels, rates, stalls)
    time, memory = beyond(before_us, now_us), beyond(before.peak_bytes, now.peak_bytes)
    slower = time > 0 or bool(stalls) or _has_new_slow_path(found, before, now, rates)
    better = -1 in (time, memory) or bool(_stall_causes(now, before))
    return CostJudgement(before_us, now_us, found, time, memory, slower, better)


def _stall_causes(before: Counts, now: Counts) -> list[Cause]:
    """Those of one line are one cause. A sync's reason says most, and is the shortest."""
    lines: dict[str, dict[str, Stall]] = collections.defaultdict(dict)
    for name, word in _STALLS.items():
        for stall in new_stalls(getattr(before, name), getattr(now, name)):
            lines[stall.source].setdefault(word, stall)
    named = (
        (words, words.get("host sync") or next(iter(words.values()))) for words in lines.values()
    )
    return [
        Cause(f"a new {' and '.join(words)}: {each.reason}", stall=each) for words, each in named
    ]


def _has_new_slow_path(found: list[Cause], before: Counts, now: Counts, rates: Rates) -> bool:
    """One that an old one became, as when a module is rewritten, is not new."""
    totals = [estimate.total_us(each.kernels, rates) or 1.0 for each in (before, now)]
    wasted = [collections.defaultdict[str, float](float) for _ in "ab"]
    for counts, by_name in zip((before, now), wasted, strict=True):
        for path in SlowPaths(counts.kernels, rates).listed():
            by_name[path.name] += path.estimated_us
    for path in filter(None, (cause.slow_path for cause in found)):
        old = wasted[0][path.name] * min(1, totals[1] / totals[0])
        if min(path.estimated_us, wasted[1][path.name] - old) >= SLOW_PATH_SHARE * totals[1]:
            return True
    return False


def _compare(before: StoredCost, now: StoredCost, context: Context) -> Iterator[Finding]:
    name, rates = context.name, rates_of(now)
    judged = judge(before.counts, now.counts, rates, context.threshold)
    if not (judged.worse or before.counts.kernels or now.counts.kernels):
        yield Finding("cost", name, "empty", f"cost check {name} has nothing to look at: no kernel")
        return
    if not (judged.worse or judged.better):
        yield Finding("cost", name, "same")
        return
    subject = f"cost{f' {name}' * (name not in ('1', 'watched'))} on {now.target}"
    lines = [cost_text.headline(subject, judged.before_us, judged.now_us, rates.calibrated)]
    if judged.time <= 0 and any(cause.stall for cause in judged.causes):
        lines[0] += ", but the GPU now waits for the host"
    ordered = judged.causes if judged.worse else judged.causes[::-1]
    lines += cost_text.lines(ordered, judged.now_us)
    if judged.memory:
        is_the_cause = judged.memory > 0 and not judged.slower
        lines.insert(1 if is_the_cause else len(lines), cost_text.memory(before.counts, now.counts))
    if not judged.worse:
        lines.append("  update the baseline to keep the gain")
    yield Finding("cost", name, "slower" if judged.worse else "faster", "\n".join(lines))


def _storable(cost: StoredCost) -> StoredCost:
    kernels = tuple(replace(each, source="") for each in cost.counts.kernels)
    return replace(cost, counts=replace(cost.counts, kernels=kernels), rates=None)


def by_module(before: StoredCost, now: StoredCost) -> dict[str, tuple[float, float]]:
    """Each module's own estimate, then and now."""
    times = collections.defaultdict[str, list[float]](lambda: [0.0, 0.0])
    for side, cost in enumerate((before, now)):
        for kernel in cost.counts.kernels:
            times[kernel.module or "(the step)"][side] += estimate.total_us([kernel], rates_of(now))
    return {module: (was, is_now) for module, (was, is_now) in times.items()}


def _readings(result: TestResult) -> Iterator[Reading]:
    for check, cost in result.observed.cost.items():
        counts, rates = cost.counts, rates_of(cost)
        inputs = result.inputs.get(f"cost {check}", "")
        # Other rates give other numbers, which start another history.
        seconds = estimate.total_us(counts.kernels, rates) / 1e6
        yield Reading("estimated_time", check, seconds, f"{inputs} {rates.rooflines}")
        yield Reading("estimated_memory", check, counts.peak_bytes, inputs)
        for name in ("kernels", *_STALLS):
            yield Reading(name, check, sum(each.calls for each in getattr(counts, name)), inputs)


COST = CheckKind(
    "cost",
    _compare,
    _storable,
    units={
        "estimated_time": "seconds",
        "estimated_memory": "bytes",
        **{name: name.replace("_", " ") for name in ("kernels", *_STALLS)},
    },
    readings=_readings,
)
