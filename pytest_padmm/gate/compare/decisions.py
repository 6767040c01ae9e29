"""Compare padding decisions with stored ones."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from ...cost.counts import ALIGNED
from ...cost.price.estimate import itemsize
from ...rules import policy
from ...rules.matmul_ops import TRACKED_OPS
from ..schema.baselines import Buffer, Decision, Entry, Padding
from ..schema.results import Status
from . import flips, pairing
from .pairing import Likeness, Pair


@dataclass
class Differences:
    matmuls: list[Pair[Decision]] = field(default_factory=list)
    buffers: list[Pair[Buffer]] = field(default_factory=list)
    # Timed decisions that noise has flipped, or that are so near the threshold that it could.
    unstable: list[Pair[Decision]] = field(default_factory=list)
    # Matmuls that are padded as before, with other candidates or with another winner.
    candidates: list[Pair[Decision]] = field(default_factory=list)
    winners: list[Pair[Decision]] = field(default_factory=list)
    unjudged_buffers: int = 0  # how many differ after a flip, which may be the only cause

    @property
    def changes(self) -> int:
        """The number of differences that fail a test."""
        return len(self.matmuls) + len(self.buffers) + len(self.candidates)

    @property
    def status(self) -> Status:
        if self.changes:
            return "changed"
        if self.unstable:
            return "unstable"
        return "new winner" if self.winners else "same"

    @property
    def flipped(self) -> list[Pair[Decision]]:
        return [pair for pair in self.unstable if flips.is_flip(pair.before, pair.now)]


def compare(before: Padding, now: Padding) -> Differences:
    found, changed = Differences(), []
    for pair in matmul_pairs(before, now):
        old, new = pair.before, pair.now
        if old and new and flips.is_flip(old, new) and flips.is_noise(old, new):
            found.unstable.append(pair)
        elif not (old and new) or _outcome(old) != _outcome(new):
            changed.append(pair)
        else:
            if new.timings_ms and policy.is_unstable(new.timings_ms, new.multiplier):
                found.unstable.append(pair)
            if _candidates_differ(old, new):
                found.candidates.append(pair)
            elif old.winner and new.winner and old.winner != new.winner:
                found.winners.append(pair)
    pairs = pairing.with_resized(changed, matmul_likeness)
    found.matmuls = [pair for pair in pairs if not _is_same_decision(pair)]
    buffers = _changed_buffers(before, now)
    if found.flipped:
        found.unjudged_buffers = len(buffers)
    else:
        found.buffers = buffers
    return found


def _changed_buffers(before: Padding, now: Padding) -> list[Pair[Buffer]]:
    if before.buffers == now.buffers:
        return []
    pairs = pairing.by_key(before.buffers, now.buffers, lambda b: (b.size, b.dtype, b.phase))
    changed = pairing.with_resized([p for p in pairs if p.before != p.now], buffer_likeness)
    return [pair for pair in changed if not _is_same_stride_padding(pair)]


def matmul_pairs(before: Padding, now: Padding) -> Iterator[Pair[Decision]]:
    """Pair the matmuls of the ops that both sides recorded."""
    ops = before.only_ops or now.only_ops
    was, is_now = ([m for m in side.matmuls if not ops or m.op in ops] for side in (before, now))
    return pairing.by_key(was, is_now, lambda m: (m.signature, m.op, m.phase, m.dynamic))


def tracked_matmuls(padding: Padding) -> list[Decision]:
    """Return the matmuls that a latency's `outcome` and asv's counts cover."""
    return [each for each in padding.matmuls if each.op in TRACKED_OPS]


def has_flip(before: Entry, now: Entry) -> bool:
    """Return whether noise flipped a decision, so that the two runs timed different code."""
    shared = before.padding.keys() & now.padding.keys()
    return any(compare(before.padding[name], now.padding[name]).flipped for name in shared)


def matmul_likeness(matmul: Decision) -> Likeness:
    return (matmul.op, matmul.phase, matmul.dynamic), (matmul.batch, *matmul.shape, matmul.dtype)


def buffer_likeness(buffer: Buffer) -> Likeness:
    return (buffer.phase, len(buffer.size)), (*buffer.size, buffer.dtype)


def _is_same_decision(pair: Pair[Decision]) -> bool:
    """Return whether a matmul only changed its size, or is an aligned one that came or went."""
    before, now = pair.before, pair.now
    if before and now and before.signature == now.signature:
        return False
    if all(_has_nothing_to_pad(side) for side in (before, now) if side):
        return True
    if before and now:
        was, is_now = ((_outcome(each), each.dtype, _odd_widths(each)) for each in (before, now))
        return was == is_now
    return False


def _has_nothing_to_pad(matmul: Decision) -> bool:
    is_aligned = not any((*matmul.misalignment, *_odd_widths(matmul)))
    return is_aligned and matmul.reason in ("aligned", "ineligible")


def _odd_widths(matmul: Decision) -> list[bool]:
    """Say which of K and N are misaligned, also where they are dynamic or never padded."""
    return [size > 1 and size * itemsize(matmul.dtype) % ALIGNED > 0 for size in matmul.shape[1:]]


def _is_same_stride_padding(pair: Pair[Buffer]) -> bool:
    """Return whether a buffer only changed an outer size."""
    before, now = pair.before, pair.now
    if not (before and now) or before.size == now.size:
        return False
    return _innermost_padding(before) == _innermost_padding(now)


def _innermost_padding(buffer: Buffer) -> tuple[int, int] | None:
    strides = zip(buffer.unpadded_stride, buffer.stride, strict=True)
    return min(((was, now) for was, now in strides if was != now), default=None)


def _candidates_differ(before: Decision, now: Decision) -> bool:
    if before.candidates is None or now.candidates is None:
        return False
    return sorted(before.candidates) != sorted(now.candidates)


def _outcome(decision: Decision) -> Hashable:
    return decision.padding, decision.misalignment, decision.reason
