"""Compare the collectives of two steps, and the part of them that no kernel hides."""

import collections
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ...cost.counts import CountedKernel, Counts
from ...cost.price import estimate
from ...cost.price.rates import Rates
from ...cost.price.timeline import Timeline
from .kernel_pairs import KernelPair, changed_kernels

_STEP_SHARE = 0.01  # of the step, below which a change in time is no finding
_Key = tuple[bytes, str]


class Exposure(NamedTuple):
    added_us: float
    kernel: CountedKernel  # whose exposed time grew most


@dataclass(frozen=True)
class Communication:
    """A step's collectives, before and now. `change` is 1 if they got worse, and -1 if better."""

    pairs: list[KernelPair]
    pairs_exposed_us: list[float]  # what each adds to the exposed time
    unchanged: dict[str, Exposure]  # what the other collectives add to it, by their op
    total_us: tuple[float, float]
    exposed_us: tuple[float, float]
    change: int

    @property
    def added_exposed_us(self) -> float:
        return self.exposed_us[1] - self.exposed_us[0]


def without_collectives(counts: Counts) -> Counts:
    kernels = tuple(each for each in counts.kernels if each.kind != "collective")
    return replace(counts, kernels=kernels, order="")


def compare_communication(
    sides: tuple[Counts, Counts],
    timelines: tuple[Timeline, Timeline] | None,
    rates: Rates,
    threshold: float,
) -> Communication:
    """Judge the bytes, the time and the overlap. Kernels hide less on a slower network."""
    before, now = ([k for k in side.kernels if k.kind == "collective"] for side in sides)
    sent = [sum(k.calls * k.bytes_moved for k in side if k.shape[1] > 1) for side in (before, now)]
    total_us = _total_us(before, rates), _total_us(now, rates)
    exposed_us = (timelines[0].exposed_us, timelines[1].exposed_us) if timelines else total_us
    step_us = [each.step_us for each in timelines] if timelines else total_us

    def is_worse(old: int, new: int) -> bool:
        factor, least_us = 1 + threshold / 100, _STEP_SHARE * step_us[old]
        is_longer = total_us[new] > max(factor * total_us[old], total_us[old] + least_us)
        lost_us = min(exposed_us[new] - exposed_us[old], step_us[new] - step_us[old])
        is_exposed = lost_us > least_us and exposed_us[new] > factor * exposed_us[old]
        return sent[new] > factor * sent[old] or is_longer or is_exposed

    change = 1 if is_worse(0, 1) else -1 if is_worse(1, 0) else 0
    pairs = changed_kernels(before, now, rates)
    return Communication(pairs, *_added_exposure(pairs, timelines), total_us, exposed_us, change)


def _total_us(kernels: list[CountedKernel], rates: Rates) -> float:
    return sum(each.calls * estimate.time_us(each, rates) for each in kernels)


def _added_exposure(
    pairs: list[KernelPair], timelines: tuple[Timeline, Timeline] | None
) -> tuple[list[float], dict[str, Exposure]]:
    """Share out the added exposed time: to each changed pair, and by op to the other calls."""
    if timelines is None:
        return [each.added_us for each in pairs], {}
    before, now = map(_exposed_by_kernel, timelines)
    rest = collections.defaultdict[_Key, float](float)
    for sign, side in ((-1, before), (1, now)):
        for key, times in side.items():
            rest[key] += sign * sum(times)
    by_pair = []
    for pair in pairs:
        by_pair.append(0.0)
        for sign, side, kernel in ((-1, before, pair.before), (1, now, pair.now)):
            if kernel:
                added_us = sign * kernel.calls * statistics.fmean(side.get(_key(kernel), [0]))
                by_pair[-1] += added_us
                rest[_key(kernel)] -= added_us
    kernels = {_key(k): k for timeline in timelines for k, _ in timeline.exposed}
    by_op: dict[str, Exposure] = {}
    for key in sorted(rest, key=rest.__getitem__):
        kernel = kernels.get(key)
        if kernel:
            earlier_us = by_op[kernel.op].added_us if kernel.op in by_op else 0.0
            by_op[kernel.op] = Exposure(earlier_us + rest[key], kernel)
    return by_pair, by_op


def _exposed_by_kernel(timeline: Timeline) -> dict[_Key, list[float]]:
    times = collections.defaultdict[_Key, list[float]](list)
    for kernel, time_us in timeline.exposed:
        times[_key(kernel)].append(time_us)
    return times


def _key(kernel: CountedKernel) -> _Key:
    return kernel.work, kernel.module
