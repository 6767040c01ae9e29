"""Find the copies in Dynamo's graph that vanish where a CPU tensor stands for one on the GPU."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._torch import simulating
from ...rules.operands import dtype_name
from ...simulate.memory import Memory
from ..counts import IMPLICIT, CountedKernel, Stall
from . import op_calls
from .locations import SourceLocator

# Dynamo's names for the inputs that a test on a real GPU would have put there.
_GIVEN_BY_THE_TEST = re.compile(r"(?i)l_(kw)?args_|.*_(parameters|buffers)_")


def hidden_copies(
    gm: GraphModule, inputs: Sequence[Any], memory: Memory, locator: SourceLocator
) -> Iterator[CountedKernel | Stall]:
    """Yield the kernel and the sync of each such copy."""
    if memory.has_meta:
        copies = [(node, "to_gpu") for node in _moves_of_captured_tensors(gm, inputs, memory)]
    else:
        copies = [(n, "to_host") for n in gm.graph.find_nodes(op="call_method", target="cpu")]
    for node, direction in copies:
        tensor, where = node.meta["example_value"], locator.of_node(node.meta)._asdict()
        elements = simulating.size_hint(tensor.numel())
        traffic, traits = (
            {"plain": 2 * elements * tensor.itemsize},
            (direction, "pageable", IMPLICIT),
        )
        dtype = dtype_name(tensor.dtype)
        yield CountedKernel("aten", "to_copy", dtype, (elements,), traffic, traits=traits, **where)
        if not node.kwargs.get("non_blocking"):
            to_host = direction == "to_host"
            yield Stall(op_calls.STAND_IN_COPY if to_host else op_calls.copy_reason(False), **where)


def _moves_of_captured_tensors(
    gm: GraphModule, inputs: Sequence[Any], memory: Memory
) -> Iterator[Node]:
    """Yield the moves of each captured CPU tensor that is only moved, and so is the host's."""
    for node, value in zip(gm.graph.find_nodes(op="placeholder"), inputs, strict=False):
        is_stand_in = isinstance(value, torch.Tensor) and memory.stands_in(value)
        if is_stand_in and not _GIVEN_BY_THE_TEST.match(node.name) and all(map(_moves, node.users)):
            yield from node.users


def _moves(node: Node) -> bool:
    arguments = (*node.args[1:], *node.kwargs.values())
    names_device = any(isinstance(each, (torch.device, str)) for each in arguments)
    return node.op == "call_method" and (
        node.target == "cuda" or (node.target == "to" and names_device)
    )
