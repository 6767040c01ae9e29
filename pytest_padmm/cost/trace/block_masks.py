"""Find the share of its scores that flex attention computes: the blocks that its mask keeps."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from ..._torch import eager

_MASK_ARGUMENT = {"flex_attention": 4, "flex_attention_backward": 9}
_PARTIAL, _FULL, _BLOCK_SIZES = 2, 4, slice(-3, -1)  # places in a mask's tuple
_MOST_ELEMENTS = 1 << 29


def is_flex_attention(node: Node) -> bool:
    return getattr(node.target, "__name__", None) in _MASK_ARGUMENT and node.op == "call_function"


def inputs_that_count_blocks(graph: Graph) -> list[int]:
    """Return the positions of the graph's inputs that count the blocks in each row of a mask."""
    masks = map(_mask, filter(is_flex_attention, graph.nodes))
    counts = [mask[at] for mask in masks for at in (_PARTIAL, _FULL)]
    return [at for at, each in enumerate(graph.find_nodes(op="placeholder")) if each in counts]


def kept_shares(
    attention: Node, sums: Mapping[str, int], hint: Callable[[Any], int]
) -> tuple[float, float] | None:
    """Return the shares of partial and of full blocks. `sums` has the known inputs' by name."""
    mask, shares = _mask(attention), []
    key = attention.args[1].meta["val"].shape[-2]  # type: ignore[union-attr]
    blocks_in_a_row = -(-hint(key) // mask[_BLOCK_SIZES][1])
    for counts in (mask[_PARTIAL], mask[_FULL]):
        if counts is None:
            shares.append(0.0)
            continue
        total = sums.get(counts.name) if counts.op == "placeholder" else _sum_of_constant(counts)
        if total is None:
            return (1.0, 0.0) if blocks_in_a_row == 1 else None  # as when there is no mask
        rows = math.prod(map(hint, counts.meta["val"].shape))
        shares.append(min(total / max(rows * blocks_in_a_row, 1), 1.0))
    return shares[0], shares[1]


def _mask(attention: Node) -> Any:
    return attention.args[_MASK_ARGUMENT[attention.target.__name__]]  # type: ignore[union-attr]


def _sum_of_constant(node: Node) -> int | None:
    """Compute a node on the CPU, if the graph makes it from nothing but constants."""
    needed, waiting = set[Node](), [node]
    while waiting:
        needed.add(each := waiting.pop())
        sizes = [tensor.numel() for tensor in eager.tensors(each.meta.get("val"))]
        if each.op != "call_function" or not all(
            type(n) is int and n <= _MOST_ELEMENTS for n in sizes
        ):
            return None
        waiting += set(each.all_input_nodes) - needed
    values: dict[Node, Any] = {}
    for each in sorted(needed):
        args, kwargs = map_arg((each.args, each.kwargs), values.__getitem__)
        on_cpu = {"device": torch.device("cpu")} if "device" in kwargs else {}
        values[each] = each.target(*args, **{**kwargs, **on_cpu})  # type: ignore[operator]
    return int(values[node].sum())
