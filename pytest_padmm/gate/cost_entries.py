"""Give a stored cost its totals, and keep it as it is while its step stays the same."""

import re

from msgspec.structs import asdict, replace

from ..cost.counts import Counts, Stall
from ..cost.price import estimate
from ..cost.price.timeline import price
from .compare.cost import rates_of
from .schema.baselines import Entry, StoredCost

_DIGITS = 4


def totals(cost: StoredCost) -> dict[str, int | float]:
    counts, rates = cost.counts, rates_of(cost)
    figures = {"estimated_step_ms": price(counts, rates).step_us / 1000} if counts.order else {}
    figures["estimated_peak_gib"] = counts.peak_bytes / 2**30
    figures["estimated_kernels_ms"] = estimate.total_us(counts.kernels, rates) / 1000
    rounded = {name: float(f"{value:.{_DIGITS}g}") for name, value in figures.items()}
    return {**rounded, "kernels": sum(each.calls for each in counts.kernels)}


def keeping_unchanged(old: Entry, new: Entry) -> Entry:
    """Return `new`, but undo the changes that only other rates or moved lines have made."""
    costs, figures = dict(new.cost), dict(new.totals)
    for name in new.cost.keys() & old.cost.keys():
        counts = _keeping_moved_stalls(old.cost[name].counts, new.cost[name].counts)
        costs[name] = replace(new.cost[name], counts=counts)
        if costs[name] == old.cost[name] and name in old.totals:
            figures[name] = old.totals[name]
    return replace(new, cost=costs, totals=figures)


def _keeping_moved_stalls(old: Counts, new: Counts) -> Counts:
    unchanged = {
        key: before
        for key, before in asdict(old).items()
        if isinstance(before, tuple) and _without_lines(before) == _without_lines(getattr(new, key))
    }
    return replace(new, **unchanged)


def _without_lines(items: tuple[object, ...]) -> list[object]:
    return [
        replace(each, source=re.sub(r":\d+", "", each.source)) if isinstance(each, Stall) else each
        for each in items
    ]
