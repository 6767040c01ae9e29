"""The cost check: did this change make the step slower or larger?"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ...cost.counts import DETERMINISTIC, CountedKernel, Counts, Stall, wildcard_indices
from ...cost.order import RUNS_KERNEL, Event, fold_repeats, format_events
from ...cost.price import estimate
from ...cost.price.rates import Rates, abridged, completed, rates_for
from ...cost.price.slow_paths import SlowPaths
from ...cost.price.step import Cost
from ...cost.price.timeline import Timeline, price
from ...rules.gpus import GPUS
from ..schema.baselines import StoredCost
from ..schema.results import Status, TestResult
from . import older_cost
from .communication import Communication, compare_communication, without_collectives
from .kernel_pairs import KernelPair, changed_kernels, new_stalls
from .kind import CheckKind, Reading

T = TypeVar("T", CountedKernel, Stall)
NEVER_WARM = "never warm"
SLOW_PATH_SHARE = 0.01  # of the step
# Release 0.1 had no such fields, so its histories go on only if they are left out.
_NEWER_DEFAULTS = ", corrections=(), launches=1, concurrency=1"
_STALLS = {"graph_breaks": "graph break", "host_syncs": "host sync", "recompiles": "recompile"}


def record(cost: Cost, target: str) -> StoredCost:
    first_call = older_cost.first_call(_grouped(cost.first_call), cost.caveats)
    return StoredCost(_grouped(cost.counts), target, abridged(cost.rates), first_call)


def _grouped(counts: Counts) -> Counts:
    """Group repeated layers into one entry, so that a baseline does not grow with depth."""
    kernels, places = _groups(counts.kernels)
    events = (
        Event(kind, places[number] if kind in RUNS_KERNEL else number)
        for kind, number in counts.events
    )
    peak = collections.Counter[str]()
    for module, size in counts.peak.items():
        peak[wildcard_indices(module)] += size
    names = (*_STALLS, "never_warm", "cuda_graph_skips")
    stalls = {name: _groups(getattr(counts, name))[0] for name in names}
    order = fold_repeats(format_events(events))
    return replace(counts, kernels=kernels, peak=dict(peak), order=order, **stalls)


def _groups(items: Iterable[T]) -> tuple[tuple[T, ...], list[int]]:
    """Return the groups of equal items, and the index of each item's group."""
    groups: list[T] = []
    indices: dict[object, int] = {}
    places = []
    for item in items:
        module = wildcard_indices(item.module)
        key = (module, item.work if isinstance(item, CountedKernel) else (item.reason, item.source))
        if key not in indices:
            indices[key] = len(groups)
            groups.append(replace(item, module=module, calls=0))
        places.append(index := indices[key])
        groups[index] = replace(groups[index], calls=groups[index].calls + item.calls)
    return tuple(groups), places


@dataclass(frozen=True)
class CostJudgement:
    before: Counts
    now: Counts
    kernels_us: tuple[float, float]  # before and now
    timelines: tuple[Timeline, Timeline] | None  # None if a side has none
    pairs: list[KernelPair]
    communication: Communication
    new_stalls: dict[str, list[Stall]]  # by their kind, such as "graph break"
    # Each of these is 1 if it grew past the threshold, and -1 if it shrank as far.
    step: int
    kernels: int
    memory: int
    slower: bool  # or it has a new stall or slow path
    better: bool

    @property
    def status(self) -> Status:
        if self.slower or self.memory > 0:
            return "slower"
        if self.unpriced:
            return "changed"
        return "faster" if self.better else "same"

    @property
    def unpriced(self) -> list[KernelPair]:
        """The kernels that were added or altered, and whose time we cannot tell."""
        was_deterministic = any(DETERMINISTIC in each.traits for each in self.before.kernels)
        return [
            pair
            for pair in self.pairs
            if pair.now
            and (
                not pair.now.is_priced
                or (DETERMINISTIC in pair.now.traits and not was_deterministic)
            )
        ]

    @property
    def step_us(self) -> tuple[float, float]:
        if self.timelines is None:
            return self.kernels_us
        return self.timelines[0].step_us, self.timelines[1].step_us

    @property
    def added_waiting_us(self) -> float:
        """The change in the step's time that kernels and collectives do not account for."""
        working_us = self.kernels_us[1] - self.kernels_us[0] + self.communication.added_exposed_us
        return self.step_us[1] - self.step_us[0] - working_us


def rates_of(now: StoredCost) -> Rates:
    """Return the present rates. They price both sides, so a new calibration fails no test."""
    return completed(now.rates) if now.rates else rates_for(GPUS.get(now.target, GPUS["sm_90"]))


def judge(before: Counts, now: Counts, rates: Rates, threshold: float) -> CostJudgement:
    def beyond(was: float, is_now: float) -> int:
        if is_now > was * (1 + threshold / 100):
            return 1
        return -1 if was > is_now * (1 + threshold / 100) else 0

    sides, timelines, step = (before, now), None, 0
    if before.order and now.order:
        timelines = price(before, rates), price(now, rates)
        step = beyond(*(price(each, rates, _us_whatever_the_timing).step_us for each in sides))
    communication = compare_communication(sides, timelines, rates, threshold)
    before, now = local = without_collectives(before), without_collectives(now)
    kernels = beyond(
        *(sum(k.calls * _us_whatever_the_timing(k, rates) for k in each.kernels) for each in local)
    )
    no_longer_fits = rates.fits(before.peak_bytes) and not rates.fits(now.peak_bytes)
    memory = 1 if no_longer_fits else beyond(before.peak_bytes, now.peak_bytes)
    pairs, stalls = changed_kernels(before.kernels, now.kernels, rates), _new_stalls(before, now)
    has_costlier_kernels = kernels > 0 or _has_new_slow_path(pairs, before, now, rates)
    has_costlier_kernels |= communication.change > 0
    return CostJudgement(
        *sides,
        (estimate.total_us(before.kernels, rates), estimate.total_us(now.kernels, rates)),
        timelines,
        pairs,
        communication,
        stalls,
        step,
        kernels,
        memory,
        slower=step > 0 or bool(stalls) or (has_costlier_kernels and step >= 0),
        better=-1 in (step, kernels, memory, communication.change)
        or bool(_new_stalls(now, before)),
    )


def _us_whatever_the_timing(kernel: CountedKernel, rates: Rates) -> float:
    """Price a kernel so that a real GPU's timed decisions, which may flip, change nothing."""
    if "timed_unpadded" in kernel.traits:
        return estimate.cheapest_us(kernel, rates)
    return estimate.time_us(kernel, rates)


def _new_stalls(before: Counts, now: Counts) -> dict[str, list[Stall]]:
    found = {
        kind: new_stalls(getattr(before, key), getattr(now, key)) for key, kind in _STALLS.items()
    }
    if not before.never_warm:
        found[NEVER_WARM] = list(now.never_warm)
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
    return replace(cost, counts=replace(cost.counts, kernels=kernels), rates=None, first_call=None)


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
        rooflines = str((cost.rates or rates).rooflines).replace(_NEWER_DEFAULTS, "")
        if counts.order:
            timeline, subject = price(counts, rates), f"{inputs} {rooflines} {rates.host}"
            yield Reading("estimated_step_time", check, timeline.step_us / 1e6, subject)
            yield Reading("estimated_host_time", check, timeline.host_us / 1e6, subject)
        seconds = estimate.total_us(counts.kernels, rates) / 1e6
        yield Reading("estimated_time", check, seconds, f"{inputs} {rooflines}")
        yield Reading("estimated_memory", check, counts.peak_bytes, inputs)
        for name in ("kernels", *_STALLS):
            yield Reading(name, check, sum(each.calls for each in getattr(counts, name)), inputs)


COST = CheckKind(
    "cost",
    _storable,
    units={
        "estimated_step_time": "seconds",
        "estimated_host_time": "seconds",
        "estimated_time": "seconds",
        "estimated_memory": "bytes",
        **{name: name.replace("_", " ") for name in ("kernels", *_STALLS)},
    },
    readings=_readings,
)
