"""Compare with a cost that has no timeline, on what both versions count alike.

Such a baseline is of a step's first call. It has no order, it lacks some copies and syncs, and its
peak lacks the libraries' workspaces and the tensors that Python still holds.
"""

from msgspec.structs import replace

from ...cost.counts import IMPLICIT, CountedKernel, Counts
from ..schema.baselines import StoredCost

NOT_COMPARED = (
    "its baseline has no timeline, so only the first call was compared, without the host's time, "
    "CUDA graphs, copies from the host and the peak memory: update it with --padmm-update"
)
_NEWER_TRAITS = ("to_gpu", "to_host", "pinned", "pageable")
_NEWER_SYNCS = (
    "a blocking copy from the host",
    "assigning through a mask",
    ".cpu() or .tolist()",
    "an event's synchronize()",
    "a stream's synchronize()",
)


def comparable(before: StoredCost, now: StoredCost) -> tuple[Counts, Counts]:
    """Return the counts to compare: the warm steps', if both sides have one."""
    if bool(before.counts.order) == bool(now.counts.order):
        return before.counts, now.counts
    return _shared_counts(before), _shared_counts(now)


def _shared_counts(cost: StoredCost) -> Counts:
    counts = cost.first_call or cost.counts
    kernels = tuple(_shared_work(each) for each in counts.kernels if IMPLICIT not in each.traits)
    syncs = tuple(each for each in counts.host_syncs if each.reason not in _NEWER_SYNCS)
    return Counts(kernels, {}, counts.graph_breaks, syncs, counts.recompiles)


def _shared_work(kernel: CountedKernel) -> CountedKernel:
    traits = tuple(each for each in kernel.traits if each not in _NEWER_TRAITS)
    traffic = {way: size for way, size in kernel.traffic.items() if way != "in_place"}
    return replace(kernel, traits=traits, traffic=traffic)
