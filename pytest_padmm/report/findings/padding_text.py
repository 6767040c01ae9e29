"""Describe changes in padding decisions."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from ...gate.compare import decisions, pairing
from ...gate.compare.decisions import Differences, buffer_likeness, matmul_likeness
from ...gate.compare.kind import Context
from ...gate.compare.pairing import Pair
from ...gate.schema.baselines import Buffer, Decision, Dims, Padding
from ...gate.schema.results import Finding

T = TypeVar("T")
_Wording = tuple[str, str, str]  # a title, the baseline's side and this run's side
_MOST_CANDIDATES, _MOST_BLOCKS = 4, 8


def findings(before: Padding, now: Padding, context: Context) -> Iterator[Finding]:
    found, name = decisions.compare(before, now), context.name
    if found.changes:
        yield Finding("padding", name, found.status, padding_changes(found, *context.torches))
    elif now.matmuls or now.buffers:
        yield Finding("padding", name, found.status, "\n".join(_harmless_changes(found)))
    else:
        text = f"padding check {name} has nothing to look at: no matmul and no padded buffer"
        yield Finding("padding", name, "empty", text)


def padding_changes(differences: Differences, old_torch: str, new_torch: str) -> str:
    """Describe the changes that fail a test. Those that come from one edit share a block."""
    groups = collections.defaultdict[Hashable, list[_Wording]](list)
    for pair in sorted(differences.matmuls, key=lambda p: _outcome(p.before) == _outcome(p.now)):
        title = f"padding changed: {_matmul(pair.either, pair.before)}"
        edit = _size_changes(pair, matmul_likeness) or title
        key = (edit, _outcome(pair.before), _outcome(pair.now))
        groups[key].append((title, _decision(pair.before, pair), _decision(pair.now, pair)))
    for each in differences.buffers:
        buffer = each.either
        was = f"{each.before.size} -> " if each.before and each.before.size != buffer.size else ""
        title = f"stride padding changed: buffer {was}{buffer.size} {buffer.dtype} ({buffer.phase})"
        wording = title, _strides(each.before), _strides(each.now)
        groups["buffer", _size_changes(each, buffer_likeness) or wording].append(wording)

    blocks = [_block(group, old_torch, new_torch) for group in groups.values()]
    blocks += dict.fromkeys(map(_candidate_changes, differences.candidates))
    if len(blocks) > _MOST_BLOCKS:
        blocks[_MOST_BLOCKS:] = [f"and {len(blocks) - _MOST_BLOCKS} more changes"]
    return "\n".join(blocks)


def _size_changes(pair: Pair[T], likeness: Callable[[T], pairing.Likeness]) -> Hashable:
    if not (pair.before and pair.now):
        return None
    return pairing.size_changes(likeness(pair.before), likeness(pair.now))


def _outcome(matmul: Decision | None) -> Hashable:
    return matmul and (matmul.reason, sum(matmul.padding))


def _block(group: list[_Wording], old_torch: str, new_torch: str) -> str:
    heading, *others = _count_repeats(title for title, _, _ in group)
    if others:
        heading += f", and {len(others)} more"
    _, before, now = group[0]
    return (
        f"{heading}\n  baseline, torch {old_torch.partition('+')[0]}: {before}"
        f"\n  now,      torch {new_torch.partition('+')[0]}: {now}"
    )


def _candidate_changes(pair: Pair[Decision]) -> str:
    assert pair.before is not None
    was, now = (collections.Counter(side.candidates) for side in (pair.before, pair.either))
    lines = [f"candidates changed: {_matmul(pair.either)}"]
    for way, names in (("gone", list(was - now)), ("new", list(now - was))):
        lines += (f"  {way}: {name}" for name in names[:_MOST_CANDIDATES])
        if len(names) > _MOST_CANDIDATES:
            lines.append(f"  {way}: {len(names) - _MOST_CANDIDATES} more")
    return "\n".join(lines)


def _harmless_changes(differences: Differences) -> Iterator[str]:
    yield from _count_repeats(f"unstable: {_timed_decision(p)}" for p in differences.unstable)
    if count := differences.unjudged_buffers:
        yield f"  {count} padded buffers differ and are not judged, since a flip moves them"
    for pair in differences.winners:
        yield f"new winner: {_matmul(pair.either)}"
        yield f"  baseline: {pair.before and pair.before.winner}\n  now:      {pair.either.winner}"


def flip(pairs: Sequence[Pair[Decision]], noise: bool, cost: str) -> str:
    """Describe timed decisions that went the other way, and what that costs."""
    label = "unstable" if noise else "flipped"
    lines = _count_repeats(f"{label}: {_timed_decision(pair)}" for pair in pairs)
    return "\n".join([*lines, f"  {cost}"])


def _timed_decision(pair: Pair[Decision]) -> str:
    was, now = pair.before, pair.either
    assert was is not None
    assert now.timings_ms is not None
    plain, padded = now.timings_ms
    way = "as in" if was.padding == now.padding else "unlike in"
    return (
        f"{_matmul(now)}: padding is {plain / padded:.2f}x as fast and needs "
        f"{now.multiplier:g}x; {describe_padding(now.shape, now.padding)}, {way} the baseline"
    )


def _count_repeats(lines: Iterable[str]) -> list[str]:
    counts = collections.Counter(lines).items()
    return [f"{line}, {count} times" if count > 1 else line for line, count in counts]


def outcome_changes(before: Sequence[Dims], now: Sequence[Decision]) -> str:
    """Return lines to append to a latency's finding, from the paddings stored with it."""
    if before and len(before) != len(now):
        return f"\n  matmuls: {len(before)} -> {len(now)}"
    return "".join(
        f"\n  padding of {_matmul(decision)}: was {describe_padding(decision.shape, was)}, "
        f"now {describe_padding(decision.shape, decision.padding)}, {decision.reason}"
        for was, decision in zip(before, now, strict=False)
        if was != decision.padding
    )


def microseconds(time: float) -> str:
    return f"{time:.0f} us" if time >= 100 else f"{time:.1f} us"


def _matmul(decision: Decision, before: Decision | None = None) -> str:
    was = f"{before.signature} -> " if before and before.signature != decision.signature else ""
    dynamic = f", dynamic {' '.join(decision.dynamic).upper()}" if decision.dynamic else ""
    where = ", ".join(filter(None, (decision.source, decision.phase)))
    return f"{decision.op} {was}{decision.signature}{dynamic} ({where})"


def _decision(decision: Decision | None, pair: Pair[Decision]) -> str:
    """Describe one side of a pair."""
    if decision is None:
        return "no such matmul"
    text = f"{describe_padding(decision.shape, decision.padding)}, {decision.reason}"
    if decision.timings_ms:
        plain, padded = (microseconds(time * 1000) for time in decision.timings_ms)
        text += f" (plain {plain}, padded {padded})"
    if pair.before and pair.now and pair.before.misalignment != pair.now.misalignment:
        text += f"; full padding: {describe_padding(decision.shape, decision.misalignment, 'none')}"
    return text


def describe_padding(shape: Dims, padding: Dims, if_none: str = "not padded") -> str:
    dims = zip("MKN", shape, padding, strict=True)
    grown = [f"{name} {size} -> {size + extra}" for name, size, extra in dims if extra]
    return ", ".join(grown) or if_none


def _strides(buffer: Buffer | None) -> str:
    return f"strides {buffer.unpadded_stride} -> {buffer.stride}" if buffer else "not padded"
