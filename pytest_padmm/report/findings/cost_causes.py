"""Group the kernels that changed into causes, and name each."""

import collections
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from ...cost.aten_families import family_of
from ...cost.counts import AXES, Stall
from ...cost.price.slow_paths import SlowPath
from ...gate.compare.cost import NEVER_WARM
from ...gate.compare.kernel_pairs import KernelPair
from .kernel_changes import what_changed

_GONE = "less work"
# Such an op is a cause of its own, and never follows from a change to another kernel.
_NAMED_FAMILIES = ("sort", "top-k", "scan", "unique", "index add", "atomic add", "sorted add")


@dataclass
class Cause:
    why: str
    pairs: list[KernelPair] = field(default_factory=list)  # those that it explains
    slow_path: SlowPath | None = None  # a new one
    stall: Stall | None = None
    others: list[KernelPair] = field(default_factory=list)  # smaller ones that changed with it
    waiting_us: float = 0.0  # of the GPU for the host
    details: list[str] = field(default_factory=list)

    @property
    def added_us(self) -> float:
        return self.waiting_us + sum(each.added_us for each in (*self.pairs, *self.others))

    @property
    def added_launches(self) -> int:
        pairs = (*self.pairs, *self.others)
        now = sum(each.now.calls for each in pairs if each.now)
        return now - sum(each.before.calls for each in pairs if each.before)

    @property
    def module(self) -> str:
        """The innermost module that holds all its pairs."""
        if self.stall:
            return self.stall.module
        levels = zip(*(each.either.module.split(".") for each in self.pairs), strict=False)
        shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
        return ".".join(names[0] for names in shared)


def stall_causes(new: Mapping[str, Sequence[Stall]]) -> list[Cause]:
    """Make one cause of the stalls of each line. A sync's reason says most, and is the shortest."""
    lines: dict[str, dict[str, Stall]] = collections.defaultdict(dict)
    found = []
    for kind, stalls in new.items():
        for stall in stalls:
            if kind == NEVER_WARM:
                found.append(Cause(f"the step never gets warm: {stall.reason}", stall=stall))
            else:
                lines[stall.source].setdefault(kind, stall)
    for by_kind in lines.values():
        stall = by_kind.get("host sync") or next(iter(by_kind.values()))
        found.append(Cause(f"a new {' and '.join(by_kind)}: {stall.reason}", stall=stall))
    return found


def causes(pairs: Sequence[KernelPair], stalls: Sequence[Cause]) -> list[Cause]:
    """List the causes. The new `stalls` are blamed for what nothing else is."""
    found: dict[Hashable, Cause] = {}
    rest = []
    for pair in pairs:
        path = pair.slow_path
        why = path.why if path else _why(pair)
        if why is None:
            rest.append(pair)
            continue
        cause = found.setdefault((not path and _growth(pair)) or why, Cause(why))
        cause.pairs.append(pair)
        cause.slow_path = cause.slow_path or path
    return _with_rest(_with_replaced(list(found.values())), rest, stalls)


def costliest_first(every: Sequence[Cause]) -> list[Cause]:
    return sorted(every, key=lambda each: -max(each.added_us, 0 if each.stall else -math.inf))


def _within(module: str, outer: str) -> bool:
    return f"{module}.".startswith(f"{outer}.".lstrip("."))


def _with_replaced(named: list[Cause]) -> list[Cause]:
    """Move a removed kernel to the cause that made its module slower, as it was replaced."""
    slower = [each for each in named if each.added_us > 0 and each.module and each.pairs[0].now]
    slower.sort(key=lambda each: (-len(each.module), bool(each.slow_path)))
    for gone in (each for each in named if each.why == _GONE):
        for pair in list(gone.pairs):
            cause = next((c for c in slower if _within(pair.either.module, c.module)), None)
            if cause:
                gone.pairs.remove(pair)
                cause.others.append(pair)
                if pair.either.kind == "attention" and cause.why == "new matmuls":
                    cause.why = "attention is no longer one fused kernel"
    return [each for each in named if each.pairs]


def _with_rest(named: list[Cause], rest: list[KernelPair], stalls: Sequence[Cause]) -> list[Cause]:
    """Attribute each pointwise kernel to a cause in its module, or to a new stall."""
    scopes = [(cause.module, _reach(cause), cause) for cause in named]
    by_module: dict[str, Cause] = {}
    for pair in rest:
        module = pair.either.module
        around = [each for each in scopes if _within(module, each[0])]
        around = [
            each for each in around if each[1] >= abs(pair.added_us) and (each[0] or not stalls)
        ]
        if around:
            max(around, key=lambda each: (len(each[0]), each[1]))[2].others.append(pair)
        elif stalls:
            stalls[0].others.append(pair)
        else:
            by_module.setdefault(module, Cause("")).pairs.append(pair)
    for cause in by_module.values():
        cause.why = _why_pointwise(cause)
    return [*stalls, *named, *by_module.values()]


def _why_pointwise(cause: Cause) -> str:
    """Name a change to kernels that no other cause explains, by the one that changed most."""
    pair = max(cause.pairs, key=lambda each: abs(each.added_us))
    before, now = pair.before, pair.now
    if before and now and (before.op, before.calls) == (now.op, now.calls):
        if before.dtype != now.dtype:
            return f"{before.dtype} became {now.dtype}"
        if before.bytes_moved != now.bytes_moved:
            change = "more" if now.bytes_moved > before.bytes_moved else "fewer"
            return f"a kernel moves {change} bytes"
    calls = cause.added_launches
    return "more kernels" if calls > 0 else "fewer kernels" if calls else "other kernels"


def _reach(cause: Cause) -> float:
    """Return the most time that a cause can explain: its own, unless it decomposed attention."""
    if any(each.either.kind == "attention" for each in cause.others):
        return math.inf
    return sum(abs(each.added_us) for each in cause.pairs)


def _growth(pair: KernelPair) -> Fraction | None:
    """Return the factor by which a size changed. An edit of the batch changes several alike."""
    before, now = pair.before, pair.now
    if not (before and now and before.dtype == now.dtype):
        return None
    changed = [
        (was, size) for was, size in zip(before.shape, now.shape, strict=True) if was != size
    ]
    return Fraction(changed[-1][1], changed[-1][0] or 1) if changed else None


def _why(pair: KernelPair) -> str | None:
    """Name the change to a kernel. Return None for a kernel that only follows others."""
    before, now = pair.before, pair.now
    if now and now.kind == "opaque" and not before:
        return f"{now.op} is a kernel of its own, which nothing fuses with"
    if now and "pageable" in now.traits and before and "pinned" in before.traits:
        return "a copy is no longer from or to pinned memory"
    if before and now and (feature := what_changed(before, now)):
        return feature
    is_new = not (before or pair.is_known)
    if now and is_new and now.kind == "aten" and family_of(now.op) in _NAMED_FAMILIES:
        return f"a new {now.op}"
    if not pair.either.flops:
        return None
    if not now:
        return _GONE
    if not before and pair.is_known:
        return "more calls of the same kernels"
    if not before:
        return "new matmuls" if now.kind == "matmul" else f"new {now.kind} kernels"
    if before.dtype != now.dtype:
        return f"{before.dtype} became {now.dtype}"
    sizes = zip(AXES[now.kind], before.shape, now.shape, strict=True)
    if changed := [(was, size) for _, was, size in sizes if was != size]:
        return "a size went from {} to {}".format(*changed[-1])
    return f"another {now.kind} kernel"
