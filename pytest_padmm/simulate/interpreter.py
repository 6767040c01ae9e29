"""Run a graph of the simulated GPU node by node, with the layouts that its lowering chose."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node

from .._torch import eager, private, simulating
from ..source_lines import printed_frames, user_line
from ..tensors.guards import copy_into
from .devices import MadeOn
from .ops import Ops

_REPLACED = "padmm_replaced"
# For the nodes whose operands the lowering laid out, the strides of each tensor among them.
Strides = Callable[[Node], Sequence[Sequence[int] | None] | None]


def keeping_lowered_patterns() -> private.Patch:
    """Patch the passes that put a lowering in place of some nodes, to keep those nodes with it.

    A lowering takes Inductor's IR, and cannot be run on tensors. If torch inserts one by another
    route, asking for the graph's values fails.
    """

    def apply(real: Callable[..., None], entry: Any, match: Any, graph: Graph, node: Node) -> None:
        replaced = Graph()
        copies: dict[Node, Node] = {}
        outside: list[Node] = []

        def copy(each: Node) -> Node:
            if each not in copies:
                if each in match.nodes and each not in given:
                    copies[each] = replaced.node_copy(each, copy)
                else:
                    outside.append(each)
                    with replaced.inserting_before():
                        copies[each] = replaced.placeholder(each.name)
            return copies[each]

        given: list[Node] = []
        torch.fx.node.map_arg((match.args, match.kwargs), given.append)
        replaced.output(copy(node))
        neighbours = set(graph.nodes)
        real(entry, match, graph, node)
        if set(outside) <= set(given):
            for new in set(graph.nodes) - neighbours:
                new.meta[_REPLACED] = (replaced, [given.index(each) for each in reversed(outside)])

    return simulating.LOWER_BY_PATTERN.wrap(apply)


def run(gm: GraphModule, args: Sequence[Any], ops: Ops, strides: Strides = lambda _: None) -> Any:
    with simulating.NO_DISPATCH_MODES.get()(), simulating.NO_AUTOCAST.get()():
        return _Nodes(gm, ops, strides).run(*args)


class _Nodes(Interpreter):
    def __init__(self, gm: GraphModule, ops: Ops, strides: Strides) -> None:
        super().__init__(gm)
        self.extra_traceback = False
        self._ops, self._strides = ops, strides

    def run_node(self, node: Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        target: Any = node.target
        reader = self._ops.reader
        before, reader.line = reader.line, _line(node)
        try:
            if _REPLACED in node.meta:
                graph, places = node.meta[_REPLACED]
                given: list[Any] = []
                torch.fx.node.map_arg((node.args, node.kwargs), lambda n: given.append(self.env[n]))
                return self._call(GraphModule(self.module, graph), *(given[n] for n in places))
            if isinstance(target, simulating.HIGHER_ORDER_OP.get()):
                return self._higher_order(target, args, kwargs)
            with self._ops.intercepted():
                result = self._laid_out(node, target, args, kwargs)
            if node.meta.get(simulating.NEW_SYMBOLS):
                self._ops.sizes_found |= _symbol_values(node.meta.get("val"), result)
            # Inductor makes a foreach op work in place, and leaves its users to read the operands.
            return args[0] if result is None and args and node.users else result
        finally:
            reader.line = before

    def _call(self, gm: GraphModule, *args: Any) -> Any:
        return _Nodes(gm, self._ops, self._strides).run(*args)

    def _higher_order(self, op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        if op.name() == "cond":
            test, *branches, operands = args
            return self._call(branches[not self._truth(test)], *operands)
        if op.name() == "while_loop":
            test, body, carried, others = args
            while self._truth(goes_on := self._call(test, *carried, *others)):
                carried = self._call(body, *carried, *others)
                if torch.is_tensor(goes_on) and self._ops.memory.known_values(goes_on) is None:
                    break  # a guess would hold for ever
            return tuple(carried)
        if op.name() == "invoke_subgraph":
            return self._call(args[0], *args[2:])
        if op.name() == "graphsafe_run_with_rng_state":
            with self._ops.intercepted():
                return args[0](*args[1:], **{k: v for k, v in kwargs.items() if k != "rng_state"})
        device = next((each.device for each in eager.tensors(args)), torch.device("cpu"))

        def call_here(graph: GraphModule, *operands: Any) -> Any:
            with MadeOn(device):
                return graph(*operands)

        def moved(value: Any) -> Any:
            return functools.partial(call_here, value) if isinstance(value, GraphModule) else value

        with self._ops.computing():
            return op(*eager.map_leaves(moved, args), **kwargs)

    def _truth(self, test: Any) -> bool:
        return bool(self._ops.reader.values(test) if isinstance(test, torch.Tensor) else test)

    def _laid_out(self, node: Node, op: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        strides = self._strides(node)
        if strides is None:
            return op(*args, **kwargs)
        given = list(eager.tensors((args, kwargs)))
        copies = list(map(with_strides, given, strides))
        result = functools.partial(next, iter(copies))
        args, kwargs = eager.map_tensors(lambda _: result(), (args, kwargs))
        output = op(*args, **kwargs)
        if simulating.written_arguments(op):
            for tensor, copy in zip(given, copies, strict=True):
                if copy is not tensor:
                    copy_into(tensor, copy)
        return output


def with_strides(tensor: Any, strides: Sequence[int] | None) -> Any:
    """Return the tensor with these strides, copied only if it has others."""
    if strides is None or not isinstance(tensor, torch.Tensor):
        return tensor
    if list(tensor.stride()) == list(strides) or len(strides) != tensor.ndim:
        return tensor
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    copy_into(copy, tensor)
    return copy


def finds_sizes(gm: GraphModule) -> bool:
    """Return whether a graph has a size that depends on values."""
    symbols = (node.meta.get(simulating.NEW_SYMBOLS) or () for node in gm.graph.nodes)
    return any(symbol.is_integer for each in symbols for symbol in each)


def _symbol_values(example: Any, result: Any) -> dict[Any, int]:
    """Return the value of each symbol in a node's result, be it a size or an `.item()`."""
    pairs = list(zip(eager.leaves(example).values(), eager.leaves(result).values(), strict=False))
    for fake, real in list(pairs):
        if isinstance(fake, torch.Tensor):
            pairs += zip(fake.shape, real.shape, strict=True)
    symbolic = ((fake.node.expr, real) for fake, real in pairs if isinstance(fake, torch.SymInt))
    return {symbol: int(real) for symbol, real in symbolic if symbol.is_Symbol}


def _line(node: Node) -> str | None:
    return user_line(printed_frames(node.meta.get("stack_trace")))
