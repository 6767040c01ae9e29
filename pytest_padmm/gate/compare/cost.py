"""The cost check: did this change make the step slower or larger?"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ...cost.counts import CountedKernel, Counts, Stall, wildcard_indices
from ...cost.price import estimate
from ...cost.price.rates import Rates, rates_for
from ...cost.price.slow_paths import SlowPaths
from ...rules.gpus import GPUS
from ..schema.baselines import StoredCost
from ..schema.results import Status, TestResult
from .kernel_pairs import KernelPair, changed_kernels, new_stalls
from .kind import CheckKind, Reading

T = TypeVar("T", CountedKernel, Stall)
SLOW_PATH_SHARE = 0.01  # of the step
_STALLS = {"graph_breaks": "graph break", "host_syncs": "host sync", "recompiles": "recompile"}


def record(counts: Counts, target: str, rates: Rates) -> StoredCost:
    """Group repeated layers into one entry, so that a baseline does not grow with depth."""
    stalls = {name: _grouped(getattr(counts, name)) for name in _STALLS}
    peak = collections.Counter[str]()
    for module, size in counts.peak.items():
        peak[wildcard_indices(module)] += size
    return StoredCost(Counts(_grouped(counts.kernels), dict(peak), **stalls), target, rates)


def _grouped(items: Iterable[T]) -> tuple[T, ...]:
    groups: dict[object, T] = {}
    for item in items:
        module = wildcard_indices(item.module)
        key = (module, item.work if isinstance(item, CountedKernel) else (item.reason, item.source))
        first = groups.get(key) or replace(item, module=module, calls=0)
        groups[key] = replace(first, calls=first.calls + item.calls)
    return tuple(groups.values())


@dataclass(frozen=True)
class CostJudgement:
    before_us: float
    now_us: float
    pairs: list[KernelPair]
    new_stalls: dict[str, list[Stall]]  # by their kind, such as "graph break"
    time: int  # 1 if the estimate grew past the threshold, and -1 if it shrank as far
    memory: int  # the same for the peak
    slower: bool  # or it has a new stall or slow path
    better: bool

    @property
    def status(self) -> Status:
        if self.slower or self.memory > 0:
            return "slower"
        return "faster" if self.better else "same"


def rates_of(now: StoredCost) -> Rates:
    """Return the present rates. They price both sides, so a new calibration fails no test."""
    return now.rates or rates_for(GPUS.get(now.target, GPUS["sm_90"]))


def judge(before: Counts, now: Counts, rates: Rates, threshold: float) -> CostJudgement:
    def beyond(was: float, is_now: float) -> int:
        if is_now > was * (1 + threshold / 100):
            return 1
        return -1 if was > is_now * (1 + threshold / 100) else 0

    before_us, now_us = (estimate.total_us(each.kernels, rates) for each in (before, now))
    pairs, stalls = changed_kernels(before.kernels, now.kernels, rates), _new_stalls(before, now)
    time = beyond(*(_us_whatever_the_timing(each.kernels, rates) for each in (before, now)))
    memory = beyond(before.peak_bytes, now.peak_bytes)
    slower = time > 0 or bool(stalls) or _has_new_slow_path(pairs, before, now, rates)
    better = -1 in (time, memory) or bool(_new_stalls(now, before))
    return CostJudgement(before_us, now_us, pairs, stalls, time, memory, slower, better)


def _us_whatever_the_timing(kernels: Iterable[CountedKernel], rates: Rates) -> float:
    """Add up the kernels so that a real GPU's timed decisions, which may flip, change nothing."""
    total = 0.0
    for kernel in kernels:
        price = estimate.cheapest_us if "timed_unpadded" in kernel.traits else estimate.time_us
        total += kernel.calls * price(kernel, rates)
    return total


def _new_stalls(before: Counts, now: Counts) -> dict[str, list[Stall]]:
    found = {
        kind: new_stalls(getattr(before, key), getattr(now, key)) for key, kind in _STALLS.items()
    }
    return {kind: stalls for kind, stalls in found.items() if stalls}


def _has_new_slow_path(pairs: list[KernelPair], before: Counts, now: Counts, rates: Rates) -> bool:
    """Return whether a slow path was added. Ignore those that only moved."""
    totals = [estimate.total_us(each.kernels, rates) or 1.0 for each in (before, now)]
    wasted = [collections.defaultdict[str, float](float) for _ in range(2)]
    for counts, by_name in zip((before, now), wasted, strict=True):
        for path in SlowPaths(counts.kernels, rates).listed():
            by_name[path.name] += path.estimated_us
    added = collections.defaultdict[tuple[str, str], float](float)
    for pair in pairs:
        if new := pair.slow_path:
            added[new.name, new.why] += new.estimated_us - _undecided_us(pair.either, rates)
    for (name, _), added_us in added.items():
        old = wasted[0][name] * min(1, totals[1] / totals[0])
        if min(added_us, wasted[1][name] - old) >= SLOW_PATH_SHARE * totals[1]:
            return True
    return False


def _undecided_us(kernel: CountedKernel, rates: Rates) -> float:
    """Return the time that depends on Inductor's timing. A share of 1% must not rest on it."""
    if not {"may_be_padded", "timed_unpadded"} & set(kernel.traits):
        return 0.0
    return kernel.calls * (estimate.time_us(kernel, rates) - estimate.cheapest_us(kernel, rates))


def _storable(cost: StoredCost) -> StoredCost:
    kernels = tuple(replace(each, source="") for each in cost.counts.kernels)
    return replace(cost, counts=replace(cost.counts, kernels=kernels), rates=None)


def by_module(before: StoredCost, now: StoredCost) -> dict[str, tuple[float, float]]:
    """Return each module's own estimate, before and now."""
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
    _storable,
    units={
        "estimated_time": "seconds",
        "estimated_memory": "bytes",
        **{name: name.replace("_", " ") for name in ("kernels", *_STALLS)},
    },
    readings=_readings,
)
