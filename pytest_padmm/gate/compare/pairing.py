"""Pair the matmuls or buffers of a baseline with those of a new run."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
K = TypeVar("K")
# A key that must be equal for two items to pair, and sizes of which most must be equal.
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
    """Pair items with equal keys, so that one new matmul does not shift all the later ones."""
    old, new = _group(before, key), _group(now, key)
    for each in new | old:
        yield from itertools.starmap(Pair, itertools.zip_longest(old[each], new[each]))


def _group(items: Iterable[T], key: Callable[[T], K]) -> collections.defaultdict[K, list[T]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def with_resized(pairs: Sequence[Pair[T]], likeness: Callable[[T], Likeness]) -> list[Pair[T]]:
    """Pair each item that is gone with the new one that it most likely became, closest first."""
    found = [pair for pair in pairs if pair.before and pair.now]
    gone = _group((pair.either for pair in pairs if not pair.now), likeness)
    new = _group((pair.either for pair in pairs if not pair.before), likeness)
    options = [
        (was, now)
        for was, now in itertools.product(gone, new)
        if was[0] == now[0] and len(size_changes(was, now)) < len(now[1]) / 2
    ]
    for was, now in sorted(options, key=lambda sides: len(size_changes(*sides))):
        while gone[was] and new[now]:
            found.append(Pair(gone[was].pop(), new[now].pop()))
    found += (Pair(None, each) for same in new.values() for each in same)
    found += (Pair(each, None) for same in gone.values() for each in same)
    return found


def size_changes(before: Likeness, now: Likeness) -> frozenset[tuple[object, object]]:
    """Return each changed size as (old, new). An edit gives the same pair wherever it shows."""
    return frozenset(sides for sides in zip(before[1], now[1], strict=True) if sides[0] != sides[1])
