"""Pair the kernels and stalls of a baseline with those that they became."""

import collections
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...cost.counts import CountedKernel, Stall
from ...cost.price import estimate
from ...cost.price.rates import Rates
from ...cost.price.slow_paths import SlowPath, SlowPaths

# The ways in which an old stall is recognised, the most exact first.
_STALL_KEYS: tuple[Callable[[Stall], Hashable], ...] = (
    lambda stall: (stall.reason, stall.source),
    lambda stall: stall.source,
    lambda stall: stall.reason,
    lambda stall: stall.reason.partition(": ")[0],  # the rest may name a function
)


@dataclass(frozen=True)
class KernelPair:
    """Some calls of a kernel, before and now. One side is None if they came or went."""

    before: CountedKernel | None
    now: CountedKernel | None
    added_us: float
    is_known: bool = False  # the baseline has other calls of the same kernel
    slow_path: SlowPath | None = None  # a new one, with what all these calls waste

    @property
    def either(self) -> CountedKernel:
        kernel = self.now or self.before
        assert kernel is not None
        return kernel


def new_stalls(before: Iterable[Stall], now: Iterable[Stall]) -> list[Stall]:
    """Return the stalls that are new. An old one may change its line or its kind, not both."""
    old, new = (
        [replace(each, calls=1) for each in side for _ in range(each.calls)]
        for side in (before, now)
    )
    for key in _STALL_KEYS:
        left = collections.defaultdict[Hashable, list[Stall]](list)
        for each in old:
            left[key(each)].append(each)
        unmatched = []
        for each in new:
            if same := left[key(each)]:
                same.pop()
            else:
                unmatched.append(each)
        old, new = [each for same in left.values() for each in same], unmatched
    return [replace(each, calls=calls) for each, calls in collections.Counter(new).items()]


def changed_kernels(
    before: Sequence[CountedKernel], now: Sequence[CountedKernel], rates: Rates
) -> list[KernelPair]:
    """List the kernels that came, went or changed, by how much time that moved."""
    paths = SlowPaths(before, rates), SlowPaths(now, rates)
    known = {each.work for each in before}
    found = []
    for was, kernel in _pairs(before, now):
        was_us, now_us = (k.calls * estimate.time_us(k, rates) if k else 0 for k in (was, kernel))
        is_known = kernel is not None and kernel.work in known
        path = None if is_known or not kernel else _new_slow_path(was, kernel, *paths)
        found.append(KernelPair(was, kernel, now_us - was_us, is_known, path))
    return sorted(found, key=lambda each: -abs(each.added_us))


def _new_slow_path(
    was: CountedKernel | None, kernel: CountedKernel, before: SlowPaths, now: SlowPaths
) -> SlowPath | None:
    path, old = now.of(kernel), was and before.of(was)
    if not path or (old and old.name == path.name):
        return None
    return path._replace(estimated_us=path.estimated_us * kernel.calls)


def _pairs(
    before: Sequence[CountedKernel], now: Sequence[CountedKernel]
) -> list[tuple[CountedKernel | None, CountedKernel | None]]:
    """Pair the kernels that changed. Equal ones cancel out, whatever their modules are called."""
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
    return sides


def _effort(kernel: CountedKernel) -> Hashable:
    """Return a key that ignores a kernel's name, and whether eager code launched it."""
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
    """Rank a pair of kernels. Return None unless they share a module, or all sizes but one."""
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
