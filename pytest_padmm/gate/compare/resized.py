"""Pair each matmul or buffer that is gone with the new one that it most likely became."""

import collections
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from .decisions import Pair

T = TypeVar("T")
# What must be the same on both sides, and the sizes, of which some must be.
Likeness = tuple[Hashable, tuple[object, ...]]


def paired(pairs: Sequence[Pair[T]], likeness: Callable[[T], Likeness]) -> list[Pair[T]]:
    """It changes only how the differences are worded. The closest are paired first."""
    gone, new = (collections.defaultdict[Likeness, list[T]](list) for _ in range(2))
    found = []
    for pair in pairs:
        if pair.before and pair.now:
            found.append(pair)
        else:
            (new if pair.now else gone)[likeness(pair.either)].append(pair.either)
    options = [
        (was, now)
        for was, now in itertools.product(gone, new)
        if was[0] == now[0] and len(changes(was, now)) < len(now[1]) / 2
    ]
    for was, now in sorted(options, key=lambda sides: len(changes(*sides))):
        while gone[was] and new[now]:
            found.append(Pair(gone[was].pop(), new[now].pop()))
    found += (Pair(None, each) for same in new.values() for each in same)
    found += (Pair(each, None) for same in gone.values() for each in same)
    return found


def changes(before: Likeness, now: Likeness) -> frozenset[tuple[object, object]]:
    """Each old size with its new one. One edit gives the same pair wherever it shows."""
    return frozenset(sides for sides in zip(before[1], now[1], strict=True) if sides[0] != sides[1])
