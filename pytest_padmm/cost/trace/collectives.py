"""Count one collective, in eager code or in a compiled graph."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from msgspec.structs import replace
from torch.fx import Node

from ..._torch import distributed, eager
from ...rules.cluster import GPUS_PER_NODE
from ...simulate.collectives import kind_of
from ..counts import ASYNC, CountedKernel
from ..library_ops import Operand
from ..order import Event


def count_collective(kind: str, group: Any, *sides: Sequence[Operand]) -> CountedKernel:
    """Count a collective. Its size is that of its larger side, as in nccl-tests."""
    whole = max(sides, key=lambda side: sum(each.bytes for each in side))
    size = sum(each.bytes for each in whole)
    ranks = sorted(dist.get_process_group_ranks(group))
    per_node = int(os.environ.get("LOCAL_WORLD_SIZE", GPUS_PER_NODE))
    nodes = len({rank // per_node for rank in ranks})
    spacing = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    shape = (size // whole[0].itemsize, len(ranks), nodes, spacing)
    return CountedKernel("collective", kind, whole[0].dtype, shape, {"plain": size})


class GraphCollectives:
    """The collectives of one graph. Its CUDA events have negative numbers, unlike eager code's."""

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}

    def count(
        self, node: Node, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> tuple[list[CountedKernel], list[Event]]:
        """Count a node that starts a collective, or waits for one."""
        op: Any = node.target
        kind = kind_of(op)
        if kind is None:
            started: Any = node.args[0]
            started = started.args[0] if started.target is operator.getitem else started
            return [], [Event("wait", self._numbers[started])] if started in self._numbers else []
        name = eager.named_arguments(op, node.args, node.kwargs)["group_name"]
        group = distributed.group_named(name.meta["val"] if isinstance(name, Node) else name)
        if "out" in node.kwargs:
            inputs, outputs = inputs[:1], inputs[1:]
        kernel = count_collective(kind, group, inputs, outputs)
        if op.namespace != distributed.FUNCTIONAL:  # it waits by itself
            return [kernel], []
        self._numbers[node] = -1 - len(self._numbers)
        return [replace(kernel, traits=(ASYNC,))], [Event("finish", self._numbers[node])]
