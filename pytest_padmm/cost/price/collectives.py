"""The time of one collective, from its kind, its size and where its GPUs are.

Within a node it follows public measurements of NCCL. Between nodes it is NCCL's own model of a
ring and a tree, over one network card for each GPU, and nothing was measured.
"""

import bisect
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..counts import CountedKernel

SHIPPED = Path(__file__).with_name("nccl.json")
# The latency of a hop in NCCL's model, as `torch._inductor.comm_analysis` has it.
_NVLINK_HOP_US, _RING_HOP_US, _TREE_HOP_US = 0.6, 2.7, 5.0
_NETWORK_SHARE = 0.9  # of a card's nominal rate, which is assumed to carry data
_PCIE_US, _PCIE_BYTES_PER_US, _PCIE_NETWORK_GBITS = 15.0, 20e3, 100
# The measured kind that stands for each of the others.
_PRICED_AS = {
    "barrier": "all_reduce",
    "broadcast": "all_gather",
    "gather": "all_gather",
    "reduce": "reduce_scatter",
    "scatter": "reduce_scatter",
}


class Collective(NamedTuple):
    """A collective of a step. `bytes` is its whole buffer, as nccl-tests counts it."""

    op: str
    bytes: int
    gpus: int
    nodes: int
    dtype: str
    estimated_us: float
    source: str
    module: str


class Links(msgspec.Struct, frozen=True):
    network_gbits: int  # of each GPU's card, in its maker's own server
    times_us: dict[str, dict[int, list[float]]]  # by kind and GPUs, one for each size


class LinkRates(msgspec.Struct, frozen=True):
    credit: str
    sizes: list[int]
    gpus: dict[str, Links]  # by a word of the GPU's name


@functools.cache
def _shipped() -> LinkRates:
    return msgspec.json.decode(SHIPPED.read_bytes(), type=LinkRates)


@functools.cache
def _links_of(gpu: str) -> Links | None:
    """Return the rates of a GPU that has an NVLink switch. Any other is taken to be on PCIe."""
    words = set(gpu.upper().replace("-", " ").split())
    found = (links for name, links in _shipped().gpus.items() if name in words)
    return next(found, None) if words.isdisjoint({"PCIE", "NVL"}) else None


def describe(kernel: CountedKernel, gpu: str) -> Collective:
    _, gpus, nodes, _ = kernel.shape
    facts = (kernel.op, kernel.bytes_moved, gpus, nodes, kernel.dtype, time_us(kernel, gpu))
    return Collective(*facts, kernel.source, kernel.module)


def time_us(kernel: CountedKernel, gpu: str) -> float:
    (_, gpus, nodes, _), size, links = kernel.shape, kernel.bytes_moved, _links_of(gpu)
    if gpus < 2 or nodes < 1:
        return 0.0
    local = -(-gpus // nodes)
    if nodes == 1:
        return _within_node_us(kernel.op, size, gpus, links)
    bytes_per_us = _NETWORK_SHARE * 125 * (links.network_gbits if links else _PCIE_NETWORK_GBITS)
    if kernel.op == "all_to_all":  # each GPU's own card carries all that leaves the node
        network_us, hops_us = size * (1 - local / gpus) / bytes_per_us, _TREE_HOP_US
        node_us = _within_node_us(kernel.op, size * local / gpus, max(local, 2), links)
    else:  # there is a ring through each card of the node
        sent = size * _sent_share(kernel.op, gpus)
        network_us, hops_us = sent / local / bytes_per_us, _hops_us(kernel.op, local, nodes)
        within = sent / _sent_share(kernel.op, local) if local > 1 else 0
        node_us = _within_node_us(kernel.op, within, max(local, 2), links)
    return hops_us + max(network_us, node_us)


def _sent_share(op: str, gpus: int) -> float:
    """Return the share of the buffer that each link of a ring carries."""
    if op in ("broadcast", "reduce"):
        return 1.0
    return (2 if op in ("all_reduce", "barrier") else 1) * (gpus - 1) / gpus


def _hops_us(op: str, local: int, nodes: int) -> float:
    ring_us = (local - 1) * nodes * _NVLINK_HOP_US + (nodes - 1) * _RING_HOP_US
    if op not in ("all_reduce", "barrier"):
        return ring_us
    return 2 * min(ring_us, (local - 1) * _NVLINK_HOP_US + math.log2(nodes) * _TREE_HOP_US)


def _within_node_us(op: str, size: float, gpus: int, links: Links | None) -> float:
    sent = size * _sent_share(op, gpus)
    if links is None:
        return _PCIE_US + sent / _PCIE_BYTES_PER_US
    measured_op = _PRICED_AS.get(op, op)
    curves = links.times_us[measured_op]
    measured = min((each for each in curves if each >= gpus), default=max(curves))
    same_traffic = sent / _sent_share(measured_op, measured)
    return interpolate(_shipped().sizes, curves[measured], same_traffic)


def interpolate(sizes: Sequence[int], times_us: Sequence[float], size: float) -> float:
    """Follow a curve whose first time is its latency, with a power law between two sizes."""
    if size <= sizes[0]:
        return times_us[0]
    upper = min(bisect.bisect_left(sizes, size), len(sizes) - 1)
    (small, large), (short, long) = sizes[upper - 1 : upper + 1], times_us[upper - 1 : upper + 1]
    if size > large:
        return long + (size - large) * (long - short) / (large - small)
    fixed_us = 0.9 * min(times_us)  # without it, the curve is straighter
    share = math.log(size / small, large / small)
    return fixed_us + math.pow(short - fixed_us, 1 - share) * math.pow(long - fixed_us, share)


def caveats(collectives: Iterable[Collective], gpu: str) -> Iterator[str]:
    """Say which prices rest on no measurement."""
    links = _links_of(gpu)
    for each in (each for each in collectives if each.gpus > 1):
        yield "communication is estimated: one rank ran, over a fake process group"
        if each.nodes > 1:
            gbits = links.network_gbits if links else _PCIE_NETWORK_GBITS
            yield f"the rates between nodes are not measured: each GPU is given {gbits} Gb/s"
        if links is None:
            rate = f"{_PCIE_BYTES_PER_US / 1000:g} GB/s"
            yield f"the links of {gpu} are not measured: they are taken to be PCIe's, at {rate}"
        elif each.op in _PRICED_AS:
            yield f"{each.op} is not measured, and is priced by the rates of {_PRICED_AS[each.op]}"
        if links and each.gpus // each.nodes > max(links.times_us["all_reduce"]):
            yield "nodes of more than 8 GPUs are not measured, and get the rates of 8"
