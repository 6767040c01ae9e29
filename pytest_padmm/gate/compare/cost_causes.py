"""Say what made a step's estimate change: pair its old kernels with its new, and group them."""

import collections
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from msgspec.structs import replace

from ...cost import estimate
from ...cost.counts import AXES, CountedKernel, Stall
from ...cost.rates import Rates
from ...cost.slow_paths import SlowPath, SlowPaths

_GONE = "less work"


@dataclass(frozen=True)
class KernelPair:
    """Some calls of a kernel, before and now. One side is None if they came or went."""

    before: CountedKernel | None
    now: CountedKernel | None
    added_us: float

    @property
    def either(self) -> CountedKernel:
        kernel = self.now or self.before
        assert kernel is not None
        return kernel


@dataclass
class Cause:
    why: str
    pairs: list[KernelPair] = field(default_factory=list)  # those that it explains
    slow_path: SlowPath | None = None  # a new one, with what all its kernels waste
    stall: Stall | None = None
    others: list[KernelPair] = field(default_factory=list)  # smaller ones that changed with it

    @property
    def added_us(self) -> float:
        return sum(each.added_us for each in (*self.pairs, *self.others))

    @property
    def module(self) -> str:
        """The innermost that holds all its pairs."""
        if self.stall:
            return self.stall.module
        levels = zip(*(each.either.module.split(".") for each in self.pairs), strict=False)
        shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
        return ".".join(names[0] for names in shared)


def new_stalls(before: Iterable[Stall], now: Iterable[Stall]) -> list[Stall]:
    """A line may move, and another torch may word a reason differently, but not both at once."""
    old, new = (
        [replace(each, calls=1) for each in side for _ in range(each.calls)]
        for side in (before, now)
    )
    for fields in (("reason", "source"), ("source",), ("reason",)):
        left = collections.defaultdict[Hashable, list[Stall]](list)
        for each in old:
            left[tuple(getattr(each, name) for name in fields)].append(each)
        unmatched = []
        for each in new:
            if same := left[tuple(getattr(each, name) for name in fields)]:
                same.pop()
            else:
                unmatched.append(each)
        old, new = [each for same in left.values() for each in same], unmatched
    return [replace(each, calls=calls) for each, calls in collections.Counter(new).items()]


def causes(
    before: Sequence[CountedKernel],
    now: Sequence[CountedKernel],
    rates: Rates,
    stalls: Sequence[Cause],
) -> list[Cause]:
    """The costliest first. `stalls` are new ones, and are blamed for what nothing else is."""
    paths = SlowPaths(before, rates), SlowPaths(now, rates)
    known = {each.work for each in before}
    found: dict[Hashable, Cause] = {}
    rest = []
    for pair in sorted(_pairs(before, now, rates), key=lambda each: -abs(each.added_us)):
        is_known = pair.now is not None and pair.now.work in known
        path = None if is_known else _new_slow_path(pair, *paths)
        why = path.why if path else _why(pair, is_known)
        if why is None:
            rest.append(pair)
            continue
        cause = found.setdefault((not path and _growth(pair)) or why, Cause(why))
        cause.pairs.append(pair)
        if path:
            wasted = path.estimated_us * pair.either.calls
            so_far = cause.slow_path.estimated_us if cause.slow_path else 0
            cause.slow_path = (cause.slow_path or path)._replace(estimated_us=so_far + wasted)
    every = _with_rest(_with_replaced(list(found.values())), rest, stalls)
    return sorted(every, key=lambda each: -max(each.added_us, 0 if each.stall else -math.inf))


def _within(module: str, outer: str) -> bool:
    return f"{module}.".startswith(f"{outer}.".lstrip("."))


def _with_replaced(named: list[Cause]) -> list[Cause]:
    """A kernel that is gone from a module which got dearer has been replaced there."""
    dearer = [each for each in named if each.added_us > 0 and each.module and each.pairs[0].now]
    dearer.sort(key=lambda each: (-len(each.module), bool(each.slow_path)))
    for gone in (each for each in named if each.why == _GONE):
        for pair in list(gone.pairs):
            cause = next((c for c in dearer if _within(pair.either.module, c.module)), None)
            if cause:
                gone.pairs.remove(pair)
                cause.others.append(pair)
                if pair.either.kind == "attention" and cause.why == "new matmuls":
                    cause.why = "attention is no longer one fused kernel"
    return [each for each in named if each.pairs]


def _with_rest(named: list[Cause], rest: list[KernelPair], stalls: Sequence[Cause]) -> list[Cause]:
    """Pointwise kernels change along with the matmuls of their module, or with a graph break."""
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
        calls = sum(
            (each.now.calls if each.now else 0) - (each.before.calls if each.before else 0)
            for each in cause.pairs
        )
        cause.why = "more kernels" if calls > 0 else "fewer kernels" if calls else "other kernels"
    return [*stalls, *named, *by_module.values()]


def _reach(cause: Cause) -> float:
    """It takes no blame for more than its own kernels cost, unless it took attention apart."""
    if any(each.either.kind == "attention" for each in cause.others):
        return math.inf
    return sum(abs(each.added_us) for each in cause.pairs)


def _growth(pair: KernelPair) -> Fraction | None:
    """One edit, as of the batch, changes several sizes by one factor."""
    before, now = pair.before, pair.now
    if not (before and now and before.dtype == now.dtype):
        return None
    changed = [
        (was, size) for was, size in zip(before.shape, now.shape, strict=True) if was != size
    ]
    return Fraction(changed[-1][1], changed[-1][0] or 1) if changed else None


def _new_slow_path(pair: KernelPair, before: SlowPaths, now: SlowPaths) -> SlowPath | None:
    path, was = pair.now and now.of(pair.now), pair.before and before.of(pair.before)
    return None if not path or (was and was.name == path.name) else path


def _why(pair: KernelPair, is_known: bool) -> str | None:
    """Equal for the kernels that one edit changed. None for a kernel that only follows others."""
    before, now = pair.before, pair.now
    if now and now.kind == "opaque" and not before:
        return f"{now.op} is a kernel of its own, which nothing fuses with"
    if not pair.either.flops:
        return None
    if not (before and now):
        kinds = "matmuls" if pair.either.kind == "matmul" else f"{pair.either.kind} kernels"
        return _GONE if before else "more calls of the same kernels" if is_known else f"new {kinds}"
    if before.dtype != now.dtype:
        return f"{before.dtype} became {now.dtype}"
    sizes = zip(AXES[now.kind], before.shape, now.shape, strict=True)
    if changed := [(was, size) for _, was, size in sizes if was != size]:
        return "a size went from {} to {}".format(*changed[-1])
    return f"another {now.kind} kernel or layout"


def _pairs(
    before: Sequence[CountedKernel], now: Sequence[CountedKernel], rates: Rates
) -> Iterator[KernelPair]:
    """Kernels that do the same cancel out, whatever their modules are called."""
    old, new = list(before), list(now)
    for key in (lambda k: (k.work, k.module), lambda k: k.work, _effort):
        old, new = _cancelled(old, new, key)
    pairs = sorted(
        (distance, i, j)
        for i, was in enumerate(old)
        for j, kernel in enumerate(new)
        if (distance := _distance(was, kernel)) is not None
    )
    sides: list[tuple[CountedKernel | None, CountedKernel | None]] = []
    for _, i, j in pairs:
        if calls := min(old[i].calls, new[j].calls):
            sides.append((replace(old[i], calls=calls), replace(new[j], calls=calls)))
            old[i], new[j] = _fewer(old[i], calls), _fewer(new[j], calls)
    sides += [(each, None) for each in old if each.calls]
    sides += [(None, each) for each in new if each.calls]
    for pair in sides:
        was, is_now = (estimate.total_us([each] if each else [], rates) for each in pair)
        yield KernelPair(*pair, is_now - was)


def _effort(kernel: CountedKernel) -> Hashable:
    """Equal for a kernel that is only named differently, or is launched from elsewhere."""
    op = "" if kernel.kind in ("fused", "matmul") else kernel.op
    return replace(kernel, op=op, traits=tuple(t for t in kernel.traits if t != "eager")).work


def _fewer(kernel: CountedKernel, calls: int) -> CountedKernel:
    return replace(kernel, calls=kernel.calls - calls)


def _cancelled(
    old: list[CountedKernel], new: list[CountedKernel], key: Callable[[CountedKernel], Hashable]
) -> tuple[list[CountedKernel], list[CountedKernel]]:
    def less(side: list[CountedKernel], other: list[CountedKernel]) -> Iterator[CountedKernel]:
        spare = collections.Counter[Hashable]()
        for each in other:
            spare[key(each)] += each.calls
        for each in side:
            shared = min(each.calls, spare[name := key(each)])
            spare[name] -= shared
            if shared < each.calls:
                yield _fewer(each, shared)

    return list(less(old, new)), list(less(new, old))


def _distance(before: CountedKernel, now: CountedKernel) -> tuple[float, ...] | None:
    """None unless one may have become the other: it is in the same module, or has a size left."""
    if (before.kind, before.phase) != (now.kind, now.phase):
        return None
    changed = sum(was != size for was, size in zip(before.shape, now.shape, strict=True))
    moved = before.module != now.module
    if moved and (changed > 1 or (not now.flops and before.op != now.op)):
        return None
    if now.kind in ("aten", "opaque") and before.op != now.op:
        return None
    growth = abs(math.log((now.bytes_moved + 1) / (before.bytes_moved + 1)))
    return moved, before.layout != now.layout, before.op != now.op, changed, growth
