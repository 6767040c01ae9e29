"""Compare padding decisions with stored ones."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from ...rules import policy
from ..schema.baselines import Buffer, Decision, Padding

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
    # Timed decisions near the threshold, whichever way they went.
    unstable: list[Pair[Decision]]
    # Matmuls that are padded as before, with other candidates or with another winner.
    candidates: list[Pair[Decision]]
    winners: list[Pair[Decision]]

    @property
    def changes(self) -> int:
        """How many of these fail a test."""
        return len(self.matmuls) + len(self.buffers) + len(self.candidates)


def compare(before: Padding, now: Padding) -> Differences:
    changed, unstable, candidates, winners = [], [], [], []
    for pair in _pairs(before.matmuls, now.matmuls, _use):
        if _turned_by_noise(pair):
            unstable.append(pair)
        elif _outcome(pair.before) != _outcome(pair.now):
            changed.append(pair)
        else:
            assert pair.before is not None
            was, is_now = pair.before, pair.either
            if _is_unstable(is_now):
                unstable.append(pair)
            if _candidates_differ(was, is_now):
                candidates.append(pair)
            elif was.winner and is_now.winner and was.winner != is_now.winner:
                winners.append(pair)
    buffers = _pairs(before.buffers, now.buffers, lambda b: (b.size, b.dtype, b.phase))
    moved = [] if before.buffers == now.buffers else [p for p in buffers if p.before != p.now]
    return Differences(changed, moved, unstable, candidates, winners)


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


def _margin(decision: Decision | None) -> float | None:
    if decision is None or decision.timings_ms is None:
        return None
    return policy.margin(decision.timings_ms, decision.multiplier)


def _is_unstable(decision: Decision) -> bool:
    timings = decision.timings_ms
    return timings is not None and policy.is_unstable(timings, decision.multiplier)


def _turned_by_noise(pair: Pair[Decision]) -> bool:
    """Both sides followed their timings, which are within noise of the threshold."""
    before, now = pair.before, pair.now
    if not (before and now and (was := _margin(before)) and (margin := _margin(now))):
        return False
    return (
        (before.misalignment, before.multiplier) == (now.misalignment, now.multiplier)
        and (was > 1) != (margin > 1)
        and all(
            side.padding == (side.misalignment if lead > 1 else (0, 0, 0))
            for side, lead in ((before, was), (now, margin))
        )
        and _is_unstable(before)
        and _is_unstable(now)
    )
