"""Compare padding decisions with stored ones."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from ...rules import policy
from ...rules.signature import FIRST_OPS
from ..schema.baselines import Buffer, Decision, Entry, Padding
from . import flips

T = TypeVar("T")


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


@dataclass(frozen=True)
class Differences:
    matmuls: list[Pair[Decision]]
    buffers: list[Pair[Buffer]]
    # Timed decisions that noise has flipped, or that are so near the threshold that it could.
    unstable: list[Pair[Decision]]
    # Matmuls that are padded as before, with other candidates or with another winner.
    candidates: list[Pair[Decision]]
    winners: list[Pair[Decision]]
    # Buffers that differ after a flip, which may be all their cause.
    unjudged: list[Pair[Buffer]]

    @property
    def changes(self) -> int:
        """How many of these fail a test."""
        return len(self.matmuls) + len(self.buffers) + len(self.candidates)

    @property
    def flipped(self) -> list[Pair[Decision]]:
        return [pair for pair in self.unstable if flips.is_flip(pair.before, pair.now)]


def compare(before: Padding, now: Padding) -> Differences:
    found = Differences([], [], [], [], [], [])
    for pair in matmul_pairs(before, now):
        was, is_now = pair.before, pair.either
        if was and flips.is_flip(was, pair.now) and flips.is_noise(was, is_now):
            found.unstable.append(pair)
        elif was is None or _outcome(was) != _outcome(pair.now):
            found.matmuls.append(pair)
        else:
            if is_now.timings_ms and policy.is_unstable(is_now.timings_ms, is_now.multiplier):
                found.unstable.append(pair)
            if _candidates_differ(was, is_now):
                found.candidates.append(pair)
            elif was.winner and is_now.winner and was.winner != is_now.winner:
                found.winners.append(pair)
    if before.buffers != now.buffers:
        buffers = _pairs(before.buffers, now.buffers, lambda b: (b.size, b.dtype, b.phase))
        moved = found.unjudged if found.flipped else found.buffers
        moved += (pair for pair in buffers if pair.before != pair.now)
    return found


def matmul_pairs(before: Padding, now: Padding) -> Iterator[Pair[Decision]]:
    """Of the kinds of matmul that both have recorded."""
    if before.every_kind and now.every_kind:
        return _pairs(before.matmuls, now.matmuls, _use)
    return _pairs(first_kinds(before), first_kinds(now), _use)


def first_kinds(padding: Padding) -> list[Decision]:
    """The matmuls of the kinds that every baseline has recorded."""
    return [each for each in padding.matmuls if each.op in FIRST_OPS]


def has_flip(before: Entry, now: Entry) -> bool:
    """Whether noise alone gave a test other code, whose time says nothing of a change."""
    shared = before.padding.keys() & now.padding.keys()
    return any(compare(before.padding[name], now.padding[name]).flipped for name in shared)


def _candidates_differ(before: Decision, now: Decision) -> bool:
    if before.candidates is None or now.candidates is None:
        return False
    return sorted(before.candidates) != sorted(now.candidates)


def _pairs(
    before: Iterable[T], now: Iterable[T], key: Callable[[T], Hashable]
) -> Iterator[Pair[T]]:
    """Pair like with like, so that one new matmul does not shift all the later ones."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = collections.defaultdict(lambda: ([], []))
    for side, items in ((1, now), (0, before)):
        for item in items:
            groups[key(item)][side].append(item)
    for group in groups.values():
        yield from itertools.starmap(Pair, itertools.zip_longest(*group))


def _use(decision: Decision) -> Hashable:
    """A matmul, and how its graph uses it."""
    return decision.signature, decision.op, decision.phase, decision.dynamic


def _outcome(decision: Decision | None) -> Hashable:
    return decision and (decision.padding, decision.misalignment, decision.reason)
