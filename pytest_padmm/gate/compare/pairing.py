"""Pair the matmuls or buffers of a baseline with those of a new run."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
# What must be the same on both sides, and the sizes, of which some must be.
Likeness = tuple[Hashable, tuple[object, ...]]


@dataclass(frozen=True)
class Pair(Generic[T]):
    """A matmul or buffer in the baseline and now. One side is None if it came or went."""

    before: T | None
    now: T | None

    @property
    def either(self) -> T:
        subject = self.now or self.before
        assert subject is not None
        return subject


def by_key(
    before: Iterable[T], now: Iterable[T], key: Callable[[T], Hashable]
) -> Iterator[Pair[T]]:
    """Pair like with like, so that one new matmul does not shift all the later ones."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = collections.defaultdict(lambda: ([], []))
    for side, items in ((1, now), (0, before)):
        for item in items:
            groups[key(item)][side].append(item)
    for group in groups.values():
        yield from itertools.starmap(Pair, itertools.zip_longest(*group))


def with_resized(pairs: Sequence[Pair[T]], likeness: Callable[[T], Likeness]) -> list[Pair[T]]:
    """Pair each item that is gone with the new one that it most likely became, closest first."""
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
