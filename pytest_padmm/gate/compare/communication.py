"""Compare the collectives of two steps, and the part of them that no kernel hides."""

import collections
from dataclasses import dataclass

from msgspec.structs import replace

from ...cost.counts import CountedKernel, Counts
from ...cost.price import estimate
from ...cost.price.rates import Rates
from ...cost.price.timeline import Timeline
from .kernel_pairs import KernelPair, changed_kernels

_STEP_SHARE = 0.01  # of the step, below which a change in time is no finding


@dataclass(frozen=True)
class Communication:
    """A step's collectives, before and now. `change` is 1 if they got worse, and -1 if better."""

    pairs: list[KernelPair]
    total_us: tuple[float, float]
    exposed_us: tuple[float, float]
    most_exposed: CountedKernel | None  # the collective whose exposed time grew most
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
    most_exposed = _most_exposed(*timelines) if timelines else None
    pairs = changed_kernels(before, now, rates)
    return Communication(pairs, total_us, exposed_us, most_exposed, change)


def _total_us(kernels: list[CountedKernel], rates: Rates) -> float:
    return sum(each.calls * estimate.time_us(each, rates) for each in kernels)


def _most_exposed(before: Timeline, now: Timeline) -> CountedKernel | None:
    added = collections.defaultdict[tuple[str, str, str], float](float)
    for sign, timeline in ((-1, before), (1, now)):
        for kernel, time_us in timeline.exposed:
            added[kernel.op, kernel.phase, kernel.module] += sign * time_us
    kernels = (kernel for kernel, _ in now.exposed)
    return max(kernels, key=lambda each: added[each.op, each.phase, each.module], default=None)
