"""Compare with a cost that has no timeline, on what both versions count alike.

Such a baseline is of a step's first call. It has no order, and it lacks some copies and syncs. Its
peak lacks the workspaces, it has fewer rules for ATen's ops, and it took unknown sizes for zero.
"""

import re
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ...cost.aten_families import family_of
from ...cost.counts import IMPLICIT, PACKED, CountedKernel, Counts
from ..schema.baselines import StoredCost

_UPDATE = "update it with --padmm-update"
_PARTLY_COMPARED = (
    "its baseline has no timeline, so only the first call's kernels and stalls were compared, and "
    "not the host's time, CUDA graphs, copies, peak memory or ops with a newer rule"
)
_NOT_COMPARED = "its baseline took sizes that depend on values for zero, so it was not compared"
_NEWER_GUESS = re.compile(r"depends on values(?!.* (zeros where|the check of|to be finite))")
_OLDER_TRAITS = {"eager", "weight_copy", "math_attention", "padded", "may_be_padded", "bias"}
_OLDER_TRAITS |= {"timed_unpadded", "causal", "dropout", "channels_first", "1d"}
_RECOUNTED = re.compile("loss|scatter|atomic| add|flex|embedding bag|int[48]pack|woq|grouped_mm")
_NEWER_SYNCS = (
    "a blocking copy from the host",
    "assigning through a mask",
    ".cpu() or .tolist()",
    "an event's synchronize()",
    "a stream's synchronize()",
    "grouped_mm()",
)


def first_call(counts: Counts, caveats: Iterable[str]) -> Counts:
    """Return what to keep of a first call. Nothing, if a guess made it another step."""
    return Counts((), {}) if any(map(_NEWER_GUESS.search, caveats)) else replace(counts, order="")


def remark(before: StoredCost, now: StoredCost) -> str | None:
    """Say what is not compared, if anything."""
    if before.counts.order or not now.counts.order:
        return None
    return f"{_NOT_COMPARED if _is_another_step(now) else _PARTLY_COMPARED}: {_UPDATE}"


def comparable(before: StoredCost, now: StoredCost) -> tuple[Counts, Counts]:
    """Return the counts to compare: the warm steps', if both sides have one."""
    if bool(before.counts.order) == bool(now.counts.order):
        return before.counts, now.counts
    if _is_another_step(before) or _is_another_step(now):
        return Counts((), {}), Counts((), {})
    was, is_now = _shared_counts(before), _shared_counts(now)
    if any(PACKED in each.traits for side in (before, now) for each in side.counts.kernels):
        # Packed sequences were counted as one long sequence.
        was, is_now = _without(lambda kernel: kernel.kind == "attention", was, is_now)
    # Eager code now gets CUDA's fused ops, such as dropout, in place of their parts.
    if _eager_ops(was) == _eager_ops(is_now):
        return was, is_now
    return _without(lambda kernel: "eager" in kernel.traits, was, is_now)


def _is_another_step(cost: StoredCost) -> bool:
    return cost.first_call is not None and not cost.first_call.kernels


def _eager_ops(counts: Counts) -> set[str]:
    return {each.op for each in counts.kernels if "eager" in each.traits}


def _without(
    is_left_out: Callable[[CountedKernel], bool], was: Counts, is_now: Counts
) -> tuple[Counts, Counts]:
    """Leave the same kernels out of both sides."""

    def rest(counts: Counts) -> Counts:
        return replace(counts, kernels=tuple(k for k in counts.kernels if not is_left_out(k)))

    return rest(was), rest(is_now)


def _shared_counts(cost: StoredCost) -> Counts:
    counts = cost.first_call or cost.counts
    kernels = tuple(map(_shared_work, filter(_is_counted_alike, counts.kernels)))
    syncs = tuple(each for each in counts.host_syncs if each.reason not in _NEWER_SYNCS)
    return Counts(kernels, {}, counts.graph_breaks, syncs, counts.recompiles)


def _is_counted_alike(kernel: CountedKernel) -> bool:
    if kernel.kind == "fused":
        return True
    if kernel.kind == "collective" or "c10d" in kernel.op:  # it was priced as a copy
        return False
    if kernel.kind == "convolution" and "eager" in kernel.traits:  # it now keeps its layout
        return False
    return IMPLICIT not in kernel.traits and not _RECOUNTED.search(
        family_of(kernel.op) or kernel.op
    )


def _shared_work(kernel: CountedKernel) -> CountedKernel:
    traits = tuple(each for each in kernel.traits if each in _OLDER_TRAITS)
    traffic = {way: size for way, size in kernel.traffic.items() if way != "in_place"}
    if kernel.kind == "convolution" and kernel.shape[-1] == 1:  # all were taken for channels-last
        traits = ()
    shared = replace(kernel, traits=traits, traffic=traffic, arithmetic={})
    if kernel.kind == "fused":
        terms = {term: n for term, n in kernel.arithmetic.items() if term != "scalar access"}
        return replace(shared, arithmetic=terms)
    if kernel.kind in ("aten", "opaque"):
        return replace(shared, kind="aten", dtype="float32", flops=0)
    return shared
