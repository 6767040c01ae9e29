"""Count the bytes and the arithmetic of one kernel that Inductor generates."""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg

from ..._torch import counting
from ...rules.operands import dtype_name
from ..counts import ALIGNED, CountedKernel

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
_MOST_REUSE = 2  # what is read more often, as a broadcast is, comes from the cache
_LONGEST_ROW_IN_REGISTERS = 1024
_ACROSS = {"strided", "transposed"}
_CACHE_LINE, _WARP = 128, 32
_ELEMENTS_OF_A_THREAD = 8  # which computes what depends on scalars alone once for them all


class _Access(NamedTuple):
    """A load or a store."""

    size: int  # in bytes
    way: str = "plain"
    step: int = 0  # of the node's loops, from one element to its neighbour in memory, if known
    axes: int = 1


class FusedKernel:
    """A generated kernel. `nodes` are the scheduler's pointwise ops and reductions in it."""

    def __init__(self, nodes: Sequence[Any], graph: Any, hint: Callable[[Any], int]) -> None:
        self._nodes, self._graph, self._hint = nodes, graph, hint
        self._written = {dep.name for node in nodes for dep in node.read_writes.writes}
        reductions = (self._ranges(node)[1] for node in nodes if node.is_reduction())
        self._reduced = max(reductions, default=1)
        self._passes = list(self._passes_over_a_row())

    def _passes_over_a_row(self) -> Iterator[int]:
        """Yield each node's pass. A node that needs a reduction's result runs in a later one."""
        ready: dict[str, int] = {}
        for node in self._nodes:
            own = max((ready.get(dep.name, 0) for dep in node.read_writes.reads), default=0)
            ready |= {dep.name: own + node.is_reduction() for dep in node.read_writes.writes}
            yield own

    def counted(self, op: str) -> CountedKernel:
        arithmetic = collections.Counter[str]()
        values: dict[Hashable, int] = {}
        is_wide = False
        for node, own in zip(self._nodes, self._passes, strict=True):
            elements = math.prod(self._ranges(node))
            scope = elements, own if self._reduced > _LONGEST_ROW_IN_REGISTERS else 0
            for name, varies in self._operations(node, scope, values):
                arithmetic[name] += elements if varies else -(-elements // _ELEMENTS_OF_A_THREAD)
                is_wide |= varies and name.endswith("64")
            arithmetic["index"] += elements * counting.index_operations(node)
            arithmetic["scalar access"] += elements * self._scalar_accesses(node)
            arithmetic["contended"] += self._contended(node)
        traffic, dtype = self._traffic()
        if self._reduced > _LONGEST_ROW_IN_REGISTERS and _ACROSS.isdisjoint(traffic):
            # Welford's method then ends by combining a long row's lanes, at most of its cost.
            arithmetic["row variance"] = arithmetic.pop("variance", 0)
        if is_wide:
            dtype = "float64"
        shape = (max(math.prod(self._ranges(node)) for node in self._nodes), self._reduced)
        return CountedKernel("fused", op, dtype, shape, traffic, arithmetic=dict(+arithmetic))

    def _ranges(self, node: Any) -> tuple[int, int]:
        kept, reduced = (math.prod(map(self._hint, sizes)) for sizes in node.get_ranges())
        return kept, reduced

    def _operations(
        self, node: Any, scope: Hashable, values: dict[Hashable, int]
    ) -> Iterator[tuple[str, bool]]:
        """Yield the class of each operation, and whether its result varies by element.

        What nodes of one scope compute alike, the kernel computes once: `values` numbers it.
        """
        indices = counting.loop_indices(node)
        wide: set[Node] = set()
        varying: set[Node] = set()
        numbers: dict[Node, int] = {}
        for body in counting.loop_graphs(node):
            for step in body.nodes:
                what: object = map_arg((step.args, step.kwargs), lambda each: [numbers[each]])
                if step.target == "get_index":
                    what = indices.get(step.args[0])
                is_scalar = step.op != "call_module" or getattr(what, "is_number", False)
                if not (is_scalar and varying.isdisjoint(step.all_input_nodes)):
                    varying.add(step)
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
                    kind = _CLASSES.get(str(name), "simple")
                    yield f"{kind}64" if step in wide else kind, step in varying

    def _contended(self, node: Any) -> int:
        """Estimate how many atomic adds reach the same cache line, and so wait for each other."""
        total, adds = 0, self._ranges(node)[0]
        for dep in filter(_is_access, node.read_writes.writes):
            if dep.mode == "atomic_add":
                lines = -(-self._bytes_of(dep.name) // _CACHE_LINE)
                # Its ranges end at the last loop that it uses. Neighbouring threads add together.
                is_innermost = math.prod(map(self._hint, dep.ranges.values())) >= adds > 1
                in_order = is_innermost and [*dep.ranges][-1] in dep.index.free_symbols
                total += adds // ((_WARP if in_order else 1) * max(lines, 1))
        return total

    def _scalar_accesses(self, node: Any) -> int:
        """Count the loads and stores that Triton cannot vectorise, as their rows are symbolic."""
        inner = {*self._written, *self._graph.removed_buffers}
        loads = (dep for dep in node.read_writes.reads if dep.name not in inner)
        stores = (d for d in node.read_writes.writes if d.name not in self._graph.removed_buffers)
        is_multiple = self._graph.sizevars.statically_known_multiple_of
        rows = [[*dep.ranges.values()][-1:] for dep in filter(_is_access, (*loads, *stores))]
        return sum(
            bool(n.free_symbols) and not is_multiple(n, ALIGNED) for row in rows for n in row
        )

    def _bytes_of(self, buffer: str) -> int:
        itemsize: int = self._graph.get_dtype(buffer).itemsize
        return self._hint(self._graph.get_numel(buffer)) * itemsize

    def _traffic(self) -> tuple[dict[str, int], str]:
        """Return the bytes by access pattern, and the main dtype. A pass reads a buffer once."""
        reads: dict[str, dict[Any, tuple[int, str]]] = collections.defaultdict(dict)
        read_in: dict[str, set[int]] = collections.defaultdict(set)
        traffic, dtypes = collections.Counter[str](), collections.Counter[str]()
        for node, own in zip(self._nodes, self._passes, strict=True):
            loads, stores = (
                [dep for dep in deps if _is_access(dep) and dep.name not in inner]
                for deps, inner in [
                    (node.read_writes.reads, self._written),
                    (node.read_writes.writes, self._graph.removed_buffers),
                ]
            )
            ways = self._ways([*loads, *stores], node)
            for dep in loads:
                reads[dep.name][dep.index] = ways[dep]
                read_in[dep.name].add(own)
            for dep in stores:
                size, way = ways[dep]
                traffic["atomic" if dep.mode == "atomic_add" else way] += size
                dtypes[dtype_name(self._graph.get_dtype(dep.name))] += size
        for name, accesses in reads.items():
            dtype = self._graph.get_dtype(name)
            size = min(self._bytes_of(name), sum(size for size, _ in accesses.values()))
            traffic[max(accesses.values())[1]] += size
            traffic["reread"] += size * (len(read_in[name]) - 1)
            dtypes[dtype_name(dtype)] += size
        return dict(+traffic), max(dtypes, key=dtypes.__getitem__, default="float32")

    def _ways(self, deps: list[Any], node: Any) -> dict[Any, tuple[int, str]]:
        """Return the bytes and the access pattern of each of a node's loads and stores.

        Threads follow the order of one tensor, so that a tensor in another order is slow to reach.
        Only a plain matrix in a pointwise kernel is then reached in tiles, at little cost.
        """
        accesses = {dep: self._access(dep, node) for dep in deps}
        orders = collections.Counter[int]()
        for each in accesses.values():
            if each.step:
                orders[each.step] += each.size
        usual = max(orders, key=lambda step: (orders[step], -step), default=0)
        tiled = self._reduced <= 1 and all(each.axes <= 2 for each in accesses.values())
        return {
            dep: (size, way if tiled or step in (0, usual) else "transposed")
            for dep, (size, way, step, _) in accesses.items()
        }

    def _access(self, dep: Any, node: Any) -> _Access:
        itemsize, every = self._graph.get_dtype(dep.name).itemsize, math.prod(self._ranges(node))
        if dep.is_indirect():
            return _Access(every * itemsize)
        used = dep.index.free_symbols
        sizes = {var: self._hint(n) for var, n in dep.ranges.items() if var in used}
        elements = math.prod(sizes.values())
        if elements < _LEAST_TO_CLASSIFY:
            return _Access(elements * itemsize)
        origin = dict.fromkeys(sizes, 0)
        start = self._hint(dep.index.xreplace(origin))
        strides = {v: self._hint(dep.index.xreplace(origin | {v: 1})) - start for v in sizes}
        *outer, inner = strides.values()
        rows = [*outer, [*sizes.values()][-1]] if outer else []
        if self._reduced > 1:
            rows.append(self._reduced)
        aligned = all(each * itemsize % ALIGNED == 0 for each in rows)
        way = "strided" if abs(inner) > 1 else "plain" if aligned else "unaligned"
        loops = itertools.accumulate(map(self._hint, dep.ranges.values()), operator.mul)
        along = (n for var, n in zip(dep.ranges, loops, strict=True) if strides.get(var) == 1)
        is_cached = elements * _MOST_REUSE < every
        step = 0 if is_cached else every // next(along, every + 1)
        return _Access(elements * itemsize, way, step, len(sizes))


def _is_access(dep: Any) -> bool:
    """Return whether a dependency reaches memory. The others only order two nodes."""
    return isinstance(dep, counting.MEMORY_DEP.get())
