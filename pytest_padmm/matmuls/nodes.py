"""Find the matmuls of an ATen graph, and read their sizes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._torch import ops
from ..rules import matmul_ops
from ..rules.operands import dtype_name
from ..rules.signature import Signature, order
from . import template_ops

UNKNOWN_SIZE = -1
_aten = torch.ops.aten
PADDED_OPS: dict[Any, str] = {getattr(_aten, name).default: name for name in matmul_ops.PADDED_OPS}
# Each overload that is recorded, with its name in a record.
OPS = PADDED_OPS | {template_ops.MM: "mm", template_ops.BMM: "bmm"}
OPS |= {getattr(_aten, name).default: name for name in ("baddbmm", "addbmm")}
OPS |= {op.get().default: name.removesuffix("_v2") for name, op in ops.PRIVATE_MATMULS.items()}
OPS |= {getattr(_aten, name).dtype: f"{name}_dtype" for name in (*PADDED_OPS.values(), "baddbmm")}


def is_matmul(node: Node | None) -> bool:
    return node is not None and node.op == "call_function" and node.target in OPS


def matmuls(graph: torch.fx.Graph) -> list[Node]:
    found = (graph.find_nodes(op="call_function", target=op, sort=False) for op in OPS)
    return sorted(node for nodes in found for node in nodes)


def matmuls_within(gm: GraphModule) -> Iterator[Node]:
    """Yield the matmuls of a graph and of its subgraphs."""
    for node in gm.graph.nodes:
        if is_matmul(node):
            yield node
        elif node.op == "get_attr" and isinstance(sub := getattr(gm, node.target, 0), GraphModule):
            yield from matmuls_within(sub)


def operands(node: Node) -> tuple[torch.Tensor, torch.Tensor]:
    first = matmul_ops.MATMUL_OPS[OPS[node.target].removesuffix("_dtype")].left
    left, right = node.args[first : first + 2]
    assert isinstance(left, Node)
    assert isinstance(right, Node)
    return left.meta["val"], right.meta["val"]


def dims(node: Node) -> tuple[int, int, int]:
    left, right = operands(node)
    return left.shape[-2], left.shape[-1], right.shape[-1]


def signature(node: Node) -> Signature:
    """Return a matmul's signature. A symbolic size has its value in this call."""
    left, right = operands(node)
    layouts = tuple(order(examples(each.stride())) for each in (left, right))
    return sizes(left.dtype, examples(left.shape), examples(right.shape))._replace(layouts=layouts)


def sizes(dtype: torch.dtype, left: Sequence[int], right: Sequence[int]) -> Signature:
    """Return the signature, without layouts, of a matmul of operands with these sizes.

    A grouped matmul that splits a dim among its groups has that dim's whole size, and no batch.
    """
    batch = left[0] if len(left) == len(right) == 3 else None
    return Signature((left[-2], left[-1], right[-1]), dtype_name(dtype), (), batch)


def example(dim: int | torch.SymInt) -> int:
    """Return a size's value in this call, without adding a guard on it."""
    if isinstance(dim, int):
        return dim
    return UNKNOWN_SIZE if dim.node.hint is None else int(dim.node.hint)


def examples(sizes: Iterable[int | torch.SymInt]) -> tuple[int, ...]:
    return tuple(map(example, sizes))
