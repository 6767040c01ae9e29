"""Count the bytes and the arithmetic of one kernel that Inductor generates."""

import collections
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from ..._torch import counting
from ...cost.counts import ALIGNED, CountedKernel
from ...rules.operands import dtype_name

_CLASSES = {
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log1p", "sigmoid"), "exp"),
    "online_softmax_reduce": "softmax",
    **dict.fromkeys(("welford_reduce", "welford_combine"), "variance"),
    **dict.fromkeys(("truediv", "reciprocal", "sqrt", "rsqrt"), "divide"),
    **dict.fromkeys(("tanh", "sinh", "cosh"), "tanh"),
    **dict.fromkeys(("erf", "erfc", "erfinv"), "erf"),
    **dict.fromkeys(("sin", "cos", "tan", "atan", "pow", "rand", "randn", "lgamma"), "sin"),
}
_FREE = ("constant", "store", "store_reduction", "output", "get_index", "getitem")
# The order of a smaller tensor's elements makes no difference.
_LEAST_TO_CLASSIFY = 1 << 16
_LONGEST_ROW_IN_REGISTERS = 1024


class FusedKernel:
    """`nodes` are the scheduler's pointwise ops and reductions that share the kernel."""

    def __init__(self, nodes: Sequence[Any], graph: Any, hint: Callable[[Any], int]) -> None:
        self._nodes, self._graph, self._hint = nodes, graph, hint
        self._written = {dep.name for node in nodes for dep in node.read_writes.writes}
        reductions = (self._ranges(node)[1] for node in nodes if node.is_reduction())
        self._reduced = max(reductions, default=1)
        self._passes = list(self._passes_over_a_row())

    def _passes_over_a_row(self) -> Iterator[int]:
        """A node that needs a reduction's result runs in a later one."""
        ready: dict[str, int] = {}
        for node in self._nodes:
            own = max((ready.get(dep.name, 0) for dep in node.read_writes.reads), default=0)
            ready |= {dep.name: own + node.is_reduction() for dep in node.read_writes.writes}
            yield own

    def counted(self, op: str) -> CountedKernel:
        arithmetic = collections.Counter[str]()
        values: dict[Hashable, int] = {}
        for node, own in zip(self._nodes, self._passes, strict=True):
            elements = math.prod(self._ranges(node))
            scope = elements, own * (self._reduced > _LONGEST_ROW_IN_REGISTERS)
            for name in self._operations(node, scope, values):
                arithmetic[name] += elements
        traffic, dtype = self._traffic()
        if self._reduced > _LONGEST_ROW_IN_REGISTERS and "strided" not in traffic:
            # Welford's method then ends by combining a long row's lanes, at most of its cost.
            arithmetic["row variance"] = arithmetic.pop("variance", 0)
        if any(name.endswith("64") for name in arithmetic):
            dtype = "float64"
        shape = (max(math.prod(self._ranges(node)) for node in self._nodes), self._reduced)
        return CountedKernel("fused", op, dtype, shape, traffic, arithmetic=dict(+arithmetic))

    def _ranges(self, node: Any) -> tuple[int, int]:
        kept, reduced = (math.prod(map(self._hint, sizes)) for sizes in node.get_ranges())
        return kept, reduced

    def _operations(self, node: Any, scope: Hashable, values: dict[Hashable, int]) -> Iterator[str]:
        """What nodes of one scope compute alike, the kernel computes once: `values` numbers it."""
        indices = counting.loop_indices(node)
        wide: set[Node] = set()
        numbers: dict[Node, int] = {}
        for body in counting.loop_graphs(node):
            for step in body.nodes:
                what: object = map_arg((step.args, step.kwargs), lambda each: [numbers[each]])
                if step.target == "get_index":
                    what = indices.get(step.args[0])
                known = len(values)
                numbers[step] = values.setdefault((scope, step.target, str(what)), known)
                if step.op != "call_method" or step.target in _FREE:
                    continue
                dtypes = [each for each in step.args if isinstance(each, torch.dtype)]
                if step.target == "load":
                    dtypes = [self._graph.get_dtype(step.args[1])]
                reads_wide = not wide.isdisjoint(step.all_input_nodes)
                if dtypes[0] == torch.float64 if dtypes else reads_wide:
                    wide.add(step)
                name = step.args[3] if step.target == "reduction" else step.target
                if numbers[step] == known:
                    yield _CLASSES.get(str(name), "simple") + "64" * (step in wide)

    def _traffic(self) -> tuple[dict[str, int], str]:
        """A buffer is read once however many nodes read it, unless they wait for a reduction."""
        reads: dict[str, dict[Any, tuple[int, str]]] = collections.defaultdict(dict)
        read_in: dict[str, set[int]] = collections.defaultdict(set)
        traffic, dtypes = collections.Counter[str](), collections.Counter[str]()
        for node, own in zip(self._nodes, self._passes, strict=True):
            for dep in filter(_is_access, node.read_writes.reads):
                if dep.name not in self._written:
                    reads[dep.name][dep.index] = self._access(dep, node)
                    read_in[dep.name].add(own)
            for dep in filter(_is_access, node.read_writes.writes):
                if dep.name not in self._graph.removed_buffers:
                    size, way = self._access(dep, node)
                    traffic["atomic" if dep.mode == "atomic_add" else way] += size
                    dtypes[dtype_name(self._graph.get_dtype(dep.name))] += size
        for name, accesses in reads.items():
            dtype = self._graph.get_dtype(name)
            whole = self._hint(self._graph.get_numel(name)) * dtype.itemsize
            size = min(whole, sum(size for size, _ in accesses.values()))
            traffic[max(accesses.values())[1]] += size
            traffic["reread"] += size * (len(read_in[name]) - 1)
            dtypes[dtype_name(dtype)] += size
        return dict(+traffic), max(dtypes, key=dtypes.__getitem__, default="float32")

    def _access(self, dep: Any, node: Any) -> tuple[int, str]:
        """The bytes that one load or store reaches, and in what way."""
        itemsize = self._graph.get_dtype(dep.name).itemsize
        if dep.is_indirect():
            return math.prod(self._ranges(node)) * itemsize, "plain"
        used = dep.index.free_symbols
        sizes = {var: self._hint(n) for var, n in dep.ranges.items() if var in used}
        elements = math.prod(sizes.values())
        if elements < _LEAST_TO_CLASSIFY:
            return elements * itemsize, "plain"
        origin = dict.fromkeys(sizes, 0)
        start = self._hint(dep.index.xreplace(origin))
        *outer, inner = (self._hint(dep.index.xreplace(origin | {v: 1})) - start for v in sizes)
        if abs(inner) > 1:
            return elements * itemsize, "strided"
        rows = [*outer, [*sizes.values()][-1]] if outer else []
        rows += [self._reduced] * (self._reduced > 1)
        aligned = all(each * itemsize % ALIGNED == 0 for each in rows)
        return elements * itemsize, "plain" if aligned else "unaligned"


def _is_access(dep: Any) -> bool:
    """The others only order two nodes."""
    return isinstance(dep, counting.MEMORY_DEP.get())
