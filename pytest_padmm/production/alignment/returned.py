"""Choose between two ways of computing a tensor, by whether the compiled graph returns it.

That is known only when Dynamo has traced the whole graph. So both ways are traced, and one is
dropped before the graph goes to the backend.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..._torch import dynamo


def unless_returned(usual: Tensor, other: Tensor, most_elements: int) -> Tensor:
    """Return `usual`, or `other` if it has over `most_elements` and the graph returns it."""
    result = usual.view_as(other)  # the node that stands for the choice
    _choose_last_node_later(most_elements)
    return result


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _choose_last_node_later(most_elements: int) -> None:
    if dynamo.CURRENT_FRAME.exists and dynamo.ADD_GRAPH_FINALIZER.exists:
        output = dynamo.CURRENT_FRAME.get()().output
        node = next(iter(reversed(output.graph.nodes)))
        output.add_graph_finalizer(functools.partial(_choose, node, most_elements))


def _choose(node: Node, most_elements: int, module: GraphModule) -> None:
    """Replace the node by one of its arguments. A node of a subgraph stays, and means the first."""
    if node.target != "view_as" or node not in module.graph.nodes:
        return
    usual, other = node.all_input_nodes
    value = node.meta["example_value"]
    outputs = [
        each.meta.get("example_value") for each in module.graph.output_node().all_input_nodes
    ]
    storages = [
        each.untyped_storage()
        for each in outputs
        if isinstance(each, Tensor) and each.layout == torch.strided
    ]
    is_returned = any(storage is value.untyped_storage() for storage in storages)
    is_large = math.prod(map(_example_size, value.shape)) > most_elements
    kept, dropped = (other, usual) if is_returned and is_large else (usual, other)
    node.replace_all_uses_with(kept)
    module.graph.erase_node(node)
    # Going backwards, a node's users are erased before it is.
    unused = {dropped}
    for each in reversed(module.graph.nodes):
        if each in unused and not each.users and each.op in ("call_function", "call_method"):
            unused.update(each.all_input_nodes)
            module.graph.erase_node(each)
    module.recompile()


def _example_size(size: int | torch.SymInt) -> float:
    """Return a size's value in the traced call, or infinity if it depends on a tensor's values."""
    if isinstance(size, int):
        return size
    hint: Any = size.node.hint
    return math.inf if hint is None else int(hint)
