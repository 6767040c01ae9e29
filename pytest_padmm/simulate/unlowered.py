"""Run a padded graph op by op, without lowering it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from .._torch import compiling
from . import interpreter
from .graph import allocated
from .ops import Ops


def unlowered(gm: GraphModule, ops: Ops, computing: Callable[[], bool]) -> Any:
    """Return a callable in place of Inductor's. Unless `computing()`, it only allocates."""
    results = gm.graph.output_node().args[0]
    examples = torch.fx.node.map_arg(results, lambda node: node.meta["val"])
    assert isinstance(examples, (list, tuple))
    static = all(
        isinstance(each, torch.Tensor)
        and all(isinstance(n, int) for n in each.shape + each.stride())
        for each in examples
    )

    def call(args: list[Any]) -> Any:
        if computing() or not static:
            return interpreter.run(gm, args, ops)
        return [allocated(ops, args, x.shape, x.stride(), x.dtype, x.device) for x in examples]

    return compiling.boxed(call)
