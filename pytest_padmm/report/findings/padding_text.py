"""Padding findings in words."""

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
_Wording = tuple[str, tuple[str, str]]  # a title, and the words for each side
_MOST_CANDIDATES, _MOST_BLOCKS = 4, 8


def findings(before: Padding, now: Padding, context: Context) -> Iterator[Finding]:
    found, name = decisions.compare(before, now), context.name
    if found.changes:
        yield Finding("padding", name, found.status, padding_changes(found, *context.torches))
    elif now.matmuls or now.buffers:
        text = "\n".join(filter(None, [unstable_decisions(found), new_winners(found)]))
        yield Finding("padding", name, found.status, text)
    else:
        text = f"padding check {name} has nothing to look at: no matmul and no padded buffer"
        yield Finding("padding", name, "empty", text)


def padding_changes(differences: Differences, then: str, now: str) -> str:
    """`then` and `now` are the two torch versions. Those that one edit changed are one block."""
    groups = collections.defaultdict[Hashable, list[_Wording]](list)
    matmuls = differences.matmuls
    for pair in sorted(matmuls, key=lambda pair: _outcome(pair.before) == _outcome(pair.now)):
        title = f"padding changed: {_matmul(pair.either, pair.before)}"
        edit = _edit(pair, matmul_likeness) or title
        key = (edit, _outcome(pair.before), _outcome(pair.now))
        groups[key].append((title, _decisions(pair)))
    for each in differences.buffers:
        buffer = each.either
        was = f"{each.before.size} -> " if each.before and each.before.size != buffer.size else ""
        title = f"stride padding changed: buffer {was}{buffer.size} {buffer.dtype} ({buffer.phase})"
        sides = _strides(each.before), _strides(each.now)
        groups["buffer", _edit(each, buffer_likeness) or (title, sides)].append((title, sides))

    blocks = [_block(_heading(same), same[0][1], then, now) for same in groups.values()]
    blocks += dict.fromkeys(map(_candidates, differences.candidates))
    more = [f"and {len(blocks) - _MOST_BLOCKS} more changes"] * (len(blocks) > _MOST_BLOCKS)
    return "\n".join([*blocks[:_MOST_BLOCKS], *more])


def _edit(pair: Pair[T], likeness: Callable[[T], pairing.Likeness]) -> Hashable:
    return pair.before and pair.now and pairing.changes(likeness(pair.before), likeness(pair.now))


def _outcome(matmul: Decision | None) -> Hashable:
    return matmul and (matmul.reason, sum(matmul.padding))


def _heading(same: list[_Wording]) -> str:
    first, *others = _counted(title for title, _ in same)
    return first + f", and {len(others)} more" * bool(others)


def _candidates(pair: Pair[Decision]) -> str:
    assert pair.before is not None
    was, now = (collections.Counter(side.candidates) for side in (pair.before, pair.either))
    lines = [f"candidates changed: {_matmul(pair.either)}"]
    for way, names in (("gone", list(was - now)), ("new", list(now - was))):
        lines += (f"  {way}: {name}" for name in names[:_MOST_CANDIDATES])
        if len(names) > _MOST_CANDIDATES:
            lines.append(f"  {way}: {len(names) - _MOST_CANDIDATES} more")
    return "\n".join(lines)


def new_winners(differences: Differences) -> str:
    return "\n".join(
        f"new winner: {_matmul(pair.either)}\n"
        f"  baseline: {pair.before and pair.before.winner}\n  now:      {pair.either.winner}"
        for pair in differences.winners
    )


def unstable_decisions(differences: Differences) -> str:
    lines = _counted(f"unstable: {_timed(pair)}" for pair in differences.unstable)
    if count := len(differences.unjudged):
        lines.append(f"  {count} padded buffers differ and are not judged, since a flip moves them")
    return "\n".join(lines)


def flip(pairs: Sequence[Pair[Decision]], noise: bool, cost: str) -> str:
    """Timed decisions that went the other way, and what that costs."""
    lines = _counted(f"{'unstable' if noise else 'flipped'}: {_timed(pair)}" for pair in pairs)
    return "\n".join([*lines, f"  {cost}"])


def _timed(pair: Pair[Decision]) -> str:
    was, now = pair.before, pair.either
    assert was is not None
    assert now.timings_ms is not None
    plain, padded = now.timings_ms
    way = "as in" if was.padding == now.padding else "unlike in"
    return (
        f"{_matmul(now)}: padding is {plain / padded:.2f}x as fast and needs "
        f"{now.multiplier:g}x; {_applied(now)}, {way} the baseline"
    )


def _counted(lines: Iterable[str]) -> list[str]:
    counts = collections.Counter(lines).items()
    return [line + f", {count} times" * (count > 1) for line, count in counts]


def outcome_changes(before: Sequence[Dims], now: Sequence[Decision]) -> str:
    """Lines to add to a latency, which stores only the padding of each matmul."""
    if before and len(before) != len(now):
        return f"\n  matmuls: {len(before)} -> {len(now)}"
    return "".join(
        f"\n  padding of {_matmul(decision)}: was {growth(decision.shape, was) or 'not padded'}, "
        f"now {_applied(decision)}, {decision.reason}"
        for was, decision in zip(before, now, strict=False)
        if was != decision.padding
    )


def microseconds(time: float) -> str:
    return f"{time:.0f} us" if time >= 100 else f"{time:.1f} us"


def _block(title: str, sides: tuple[str, str], then: str, now: str) -> str:
    labels = [f"torch {version.split('+')[0]}:" for version in (then, now)]
    return f"{title}\n  baseline, {labels[0]} {sides[0]}\n  now,      {labels[1]} {sides[1]}"


def _matmul(decision: Decision, before: Decision | None = None) -> str:
    was = f"{before.signature} -> " if before and before.signature != decision.signature else ""
    dynamic = f", dynamic {' '.join(decision.dynamic).upper()}" if decision.dynamic else ""
    where = ", ".join(filter(None, (decision.source, decision.phase)))
    return f"{decision.op} {was}{decision.signature}{dynamic} ({where})"


def _decisions(pair: Pair[Decision]) -> tuple[str, str]:
    def words(decision: Decision | None) -> str:
        if decision is None:
            return "no such matmul"
        text = f"{_applied(decision)}, {decision.reason}"
        if decision.timings_ms:
            plain, padded = (microseconds(time * 1000) for time in decision.timings_ms)
            text += f" (plain {plain}, padded {padded})"
        if pair.before and pair.now and pair.before.misalignment != pair.now.misalignment:
            text += f"; full padding: {growth(decision.shape, decision.misalignment) or 'none'}"
        return text

    return words(pair.before), words(pair.now)


def _applied(decision: Decision) -> str:
    return growth(decision.shape, decision.padding) or "not padded"


def growth(shape: Dims, padding: Dims) -> str:
    dims = zip("MKN", shape, padding, strict=True)
    return ", ".join(f"{name} {size} -> {size + extra}" for name, size, extra in dims if extra)


def _strides(buffer: Buffer | None) -> str:
    return f"strides {buffer.unpadded_stride} -> {buffer.stride}" if buffer else "not padded"
