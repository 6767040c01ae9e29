"""Count one graph from Inductor's schedule, once its code is generated."""

import collections
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from msgspec.structs import replace
from torch.fx import Node, map_arg

from ..._torch import compiling, counting, distributed, eager
from ...matmuls.records import Graph
from ...rules.operands import dtype_name
from ..aten_ops import GATHERS
from ..counts import ALIGNED, PADDED_IN_PLACE, CountedKernel, Stall, copied_elements, row_lengths
from ..library_ops import OpCall, Operand, is_grouped_loop, kernels_of
from ..order import Event
from ..scratch import scratch_bytes
from . import block_masks, op_calls
from .collectives import GraphCollectives
from .cuda_graphs import CudaGraphParts
from .described_calls import described_op, described_triton_kernel
from .fused import FusedKernel
from .locations import SourceLocation, SourceLocator
from .memory import Block

_MOST_OPS_IN_A_NAME = 3
_UNNAMED = ("view", "unsafe_view", "permute", "t", "transpose", "expand", "slice", "unsqueeze")
_ROWS_IN_A_PARTIAL_SUM = 16
_ALIGNED_LAYER = "alignment/padded_linear.py"  # in the stack trace of what `align` adds
_LARGEST_BOUND = 1 << 31  # a larger one only says that the size is an integer
_TIMED = ("timed", "cached")


@dataclass
class GraphCounts:
    """The counts of one graph. Steps are numbered from 1, and module paths are relative."""

    # The kernels and the syncs in order, each after the CUDA graph part that it is in, if any.
    items: list[tuple[int | None, CountedKernel | Stall | Event]] = field(default_factory=list)
    left_out: list[Stall] = field(default_factory=list)  # what no CUDA graph can hold
    caveats: list[str] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)  # by buffer
    inputs: list[str] = field(default_factory=list)
    outputs: list[str | None] = field(default_factory=list)
    last_read: dict[str, int] = field(default_factory=dict)
    overwrites: dict[str, str] = field(default_factory=dict)  # whose place a buffer takes
    steps: int = 0

    @property
    def kernels(self) -> list[CountedKernel]:
        return [item for _, item in self.items if isinstance(item, CountedKernel)]


@dataclass(frozen=True)
class LoweredGraph:
    """A graph whose code is generated, and what is known of it beside its schedule."""

    scheduled: Any  # Inductor's own
    record: Graph
    compile_id: str  # Dynamo's, which a forward graph shares with its backward
    parts: CudaGraphParts
    traced: Mapping[Any, Node]  # the matmuls before Inductor's last passes, by their operands
    static_inputs: Collection[int]  # the positions of weights, and of a backward's activations
    is_inference: bool
    is_timed: bool  # a real GPU's timings decided on its padding
    in_place: Mapping[str, str]  # for a buffer, the earlier one whose memory it takes over
    capability: tuple[int, int]
    hidden_copies: Sequence[CountedKernel | Stall] = ()  # as `hidden_copies.py` finds them

    @functools.cached_property
    def block_counts(self) -> list[int]:
        """The positions of the inputs that count the blocks of a flex attention's mask."""
        return block_masks.inputs_that_count_blocks(self.scheduled.graph)


def count(
    lowered: LoweredGraph,
    sizes: Sequence[int | None],
    found: Mapping[Any, int],
    tf32: tuple[bool, bool],
    locator: SourceLocator,
) -> GraphCounts:
    """Count one run of a graph. `sizes` has its integer arguments, the values of its symbols.

    `found` has the values of the symbols that depend on values, if the run was simulated.
    """
    graph = lowered.scheduled
    given = zip(map(graph.graph_inputs.get, graph.graph_input_names), sizes, strict=False)
    symbols = {each: n for each, n in given if n is not None and getattr(each, "is_Symbol", False)}
    named = zip(graph.graph_input_names, sizes, strict=False)
    sums = {name: n for name, n in named if n is not None}
    return _Schedule(lowered, {**found, **symbols}, tf32, locator, sums).counted()


def _is(node: Any, *kinds: str) -> bool:
    return isinstance(node, tuple(counting.IR[kind].get() for kind in kinds))


class _Schedule:
    def __init__(
        self,
        facts: LoweredGraph,
        symbols: Mapping[Any, int],
        tf32: tuple[bool, bool],
        locator: SourceLocator,
        sums: Mapping[str, int],
    ) -> None:
        self._sums = sums
        graph = self._graph = facts.scheduled
        self._facts, self._symbols, self._tf32, self._locator = facts, symbols, tf32, locator
        self._counts = GraphCounts(inputs=list(graph.graph_input_names))
        self._phase, self._syncs = facts.record.phase, list[Stall]()
        weights = facts.static_inputs if self._phase == "forward" else ()
        self._weights = {name for at, name in enumerate(self._counts.inputs) if at in weights}
        self._matmuls = {
            (each.batch or 1, *map(sum, zip(each.shape, each.padding, strict=True))): each
            for each in sorted(facts.record.matmuls, key=lambda each: each.padded)
        }
        self._nodes = graph.scheduler.nodes if graph.scheduler else []
        self._removed = graph.scheduler.removed_ops if graph.scheduler else ()
        self._collectives, self._events = GraphCollectives(), list[Event]()
        self._in_place = facts.in_place
        self._results = collections.defaultdict[str, list[Any]](list)  # of ops that have several
        for node in self._nodes:
            if _is(node.node, "MultiOutput"):
                self._results[node.node.inputs[0].get_name()].append(node.node)

    def _hint(self, size: Any) -> int:
        if not (isinstance(size, int) or size.is_Integer):
            size = self._graph.sizevars.shape_env.replace(size.expand(identity=True))
            size = size.xreplace(self._symbols)
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        shape_env = self._graph.sizevars.shape_env
        for symbol in filter(shape_env.is_unbacked_symint, size.free_symbols):
            self._note_unknown_size(symbol)
            # A mask's bound is the size at which it keeps everything.
            if (most := shape_env.var_to_range[symbol].upper) < _LARGEST_BOUND:
                size = size.subs(symbol, most)
        return int(self._graph.sizevars.optimization_hint(size))

    def _note_unknown_size(self, symbol: Any) -> None:
        bound = (each for each in self._graph.graph.nodes if _has_size(each, symbol))
        source = next(filter(None, (self._locator.of_node(each.meta).source for each in bound)), "")
        where = f" at {source}" if source else ""
        self._counts.caveats.append(
            f"a size{where} depends on values, and is counted as its bound or as a guess"
        )

    def counted(self) -> GraphCounts:
        with compiling.VIRTUALIZED.get().set_graph_handler(self._graph):
            return self._counted()

    def _counted(self) -> GraphCounts:
        counts = self._counts
        self._locator.learn(self._graph.graph.nodes)
        for node in self._nodes:
            if not (_is(node.node, "MultiOutput") or node.get_name() in self._removed):
                counts.steps += 1
                location, kernels = self._step(node)
                self._add(node.get_name(), kernels, location)
                self._follow_memory(node, location)
                if size := max(map(scratch_bytes, kernels), default=0):
                    scratch = Block(size, counts.steps, counts.steps, location.module, "workspaces")
                    counts.blocks[f"scratch of {node.get_name()}"] = scratch
        counts.items += ((None, each) for each in self._facts.hidden_copies)
        for output in self._graph.graph_outputs:
            is_tensor = output.has_tensor_output()
            counts.outputs.append(self._owner(output.get_name()) if is_tensor else None)
        return counts

    def _add(self, node: str, kernels: list[CountedKernel], location: SourceLocation) -> None:
        """Add a node's kernels, and then the syncs that were noted while it was counted."""
        counts, parts = self._counts, self._facts.parts
        for kernel in kernels:
            module, source = kernel.module or location.module, kernel.source or location.source
            placed = replace(kernel, phase=self._phase, module=module, source=source)
            counts.items.append((parts.part_of(node), placed))
        counts.items += ((parts.part_of(node), each) for each in self._events)
        self._events.clear()
        counts.items += ((None, each) for each in self._syncs)
        self._syncs.clear()
        if node in parts.left_out:
            reason = f"a CUDA graph cannot hold {parts.left_out[node]}"
            counts.left_out.append(Stall(reason, location.source, location.module))

    def _step(self, node: Any) -> tuple[SourceLocation, list[CountedKernel]]:
        parts = node.get_nodes()
        origins = _origins(parts)
        template = next((each for each in parts if each.is_template()), None)
        if node.is_extern() or template:
            call = (template or node).node
            origin = self._origin(call, _origins([template or node]))
            location = (
                self._locator.of_node(self._as_traced(origin).meta) if origin else SourceLocation()
            )
            kernels = list(self._library(call, origin, location))
            return location, [_in_math_attention(each, [origin]) for each in kernels]
        own = self._largest(origins, parts)
        locations = collections.Counter(self._locator.of_node(each.meta) for each in reversed(own))
        location = max(filter(any, locations), key=locations.__getitem__, default=SourceLocation())
        if not (hasattr(parts[0], "get_ranges") and _on_gpu(parts[0].node)):
            return location, []
        kernel = FusedKernel(parts, self._graph, self._hint).counted(_name(own))
        if self._copies_weight(node, kernel, origins):
            kernel = replace(kernel, traits=("weight_copy",))
            # A convolution's new layout has the origins of the convolution's input too.
            if "convolution" in _op_names(origins[-1:]):
                location = self._locator.of_node(origins[-1].meta)
        return location, [_in_math_attention(kernel, origins), *self._last_sums(node, kernel)]

    def _largest(self, origins: list[Node], parts: Sequence[Any]) -> list[Node]:
        """Return the ops that name and locate a kernel: those of its own size, or the largest."""
        sizes = {each: self._elements(each) for each in origins}
        working = {each: n for each, n in sizes.items() if any(_op_names([each]))} or sizes
        ranges = (part.get_ranges() if hasattr(part, "get_ranges") else () for part in parts)
        own = max(math.prod(self._hint(n) for axes in each for n in axes) for each in ranges)
        wanted = own if own in working.values() else max(working.values(), default=0)
        return [each for each, elements in working.items() if elements == wanted]

    def _elements(self, node: Node) -> int:
        values = eager.tensors([each.meta.get("val") for each in (node, *node.all_input_nodes)])
        sizes = (map(_expr, t.shape) for t in values)
        return max((math.prod(map(self._hint, each)) for each in sizes), default=0)

    def _last_sums(self, node: Any, kernel: CountedKernel) -> list[CountedKernel]:
        """Count the ATen sums that finish a kernel which reduces rows and columns at once."""
        if not isinstance(node, counting.MIXED_REDUCTIONS.get()):
            return []
        elements = kernel.shape[0] // _ROWS_IN_A_PARTIAL_SUM
        last = CountedKernel("aten", "column_sum", "float32", (elements,), {"plain": 4 * elements})
        return [last for each in node.node2.get_nodes() if each.node.get_reduction_type()]

    def _origin(self, call: Any, origins: list[Node]) -> Node | None:
        """Return the node that a library call or a template was lowered from."""
        op = getattr(call, "op_overload", None)
        own = [call.origin_node, getattr(call, "fx_node", None), *reversed(origins)]
        nodes = [each for each in own if isinstance(each, Node) and each.op == "call_function"]
        nodes.sort(key=lambda each: each.target is operator.getitem)  # one of several results
        packet = getattr(op, "overloadpacket", op)
        same = (each for each in nodes if getattr(each.target, "overloadpacket", 0) is packet)
        return next(same, nodes[0] if nodes else None)

    def _as_traced(self, node: Node) -> Node:
        """Return the traced matmul behind an addmm that Inductor made of a matmul and a sum."""
        is_joined = node.target is torch.ops.aten.addmm.default
        return self._facts.traced.get(node.args[1:], node) if is_joined else node

    def _library(
        self, call: Any, origin: Node | None, location: SourceLocation
    ) -> Iterator[CountedKernel]:
        if counting.is_control_flow(call):
            self._sync("torch.cond or while_loop", location)
        if subgraphs := hasattr(call, "get_subgraphs") and call.get_subgraphs():
            yield from self._subgraphs(call, subgraphs)
            return
        given = [each for each in eager.leaves(list(call.inputs)).values() if _is_tensor(each)]
        made = [each for each in self._made(call) if _is_tensor(each)]
        op = getattr(call, "op_overload", None) or (origin and origin.target)
        if op_calls.synchronizes(op):
            self._sync(op_calls.SYNCHRONIZE, location)
        if not any(map(_on_gpu, (*given, *made))):
            return
        if origin and distributed.is_functional(op):
            sides = ([self._operand(each) for each in side] for side in (given, made))
            kernels, events = self._collectives.count(origin, *sides)
            self._events += events
            yield from kernels
            return
        arguments: dict[str, Any] = {}
        traits: tuple[str, ...] = ()
        describe: Callable[[OpCall], OpCall] = OpCall._replace
        if _is(call, "DynamicScalar"):
            self._sync(op_calls.item_reason(given[0].get_dtype()), location)
            return
        if _is(call, "DeviceCopy"):
            if not all(map(_on_gpu, (*given, *made))):
                traits = ("to_host" if _on_gpu(given[0]) else "to_gpu", "pageable")
                if not any(call.constant_args):
                    self._sync(op_calls.copy_reason(_on_gpu(given[0])), location)
            name = "to_copy"
        elif _is(call, "UserDefinedTritonKernel"):
            triton_kernel = call.get_kernel_and_metadata()[0]
            name = f"triton::{triton_kernel.__name__}"
            values = _examples(origin.kwargs.get("kwargs", {}) if origin else {})
            describe = functools.partial(
                described_triton_kernel, kernel=triton_kernel, values=values
            )
        elif hasattr(op, "overloadpacket"):
            if not op_calls.launches(op):
                return
            if origin and hasattr(origin.target, "overloadpacket"):
                arguments = eager.named_arguments(origin.target, origin.args, origin.kwargs)
            examples, result = _examples(arguments), origin and origin.meta.get("val")
            describe = functools.partial(described_op, op=op, values=examples, result=result)
            if reason := op_calls.sync_reason(op, examples, [each.get_dtype() for each in given]):
                self._sync(reason, location)
            name = op_calls.name_of(op)
        elif origin and (inner := next(filter(_is_op, origin.args), None)):  # given a random state
            at = origin.args.index(inner)
            states = eager.tensors(map_arg(origin.args[:at], lambda each: each.meta.get("val")))
            given, after = given[len(list(states)) :], origin.args[at + 1 :]
            name = op_calls.name_of(inner)
            arguments = eager.named_arguments(inner, after, origin.kwargs)
        else:
            name = f"higher_order::{getattr(op, '__name__', type(call).__name__)}"
            if origin and block_masks.is_flex_attention(origin):
                arguments["kept_blocks"] = self._kept_blocks(origin, location)
        inputs, outputs = ([self._operand(each) for each in side] for side in (given, made))
        counted = describe(
            OpCall(name, inputs, outputs, arguments, self._tf32, self._facts.capability)
        )
        if is_grouped_loop(counted):
            self._sync(f"{name}()", location)
        for kernel in kernels_of(counted):
            if kernel.kind == "matmul":
                yield self._with_padding(kernel, given)
            else:
                yield replace(kernel, traits=(*kernel.traits, *traits))

    def _kept_blocks(self, node: Node, location: SourceLocation) -> tuple[float, float] | None:
        shares = block_masks.kept_shares(node, self._sums, lambda size: self._hint(_expr(size)))
        if shares is None:
            self._counts.caveats.append(
                f"the block mask at {location.source or '?'} depends on values, and is taken to "
                "keep everything"
            )
        return shares

    def _subgraphs(self, call: Any, subgraphs: list[Any]) -> Iterator[CountedKernel]:
        facts = dataclasses.replace(self._facts, static_inputs=(), hidden_copies=())
        parts = (dataclasses.replace(facts, scheduled=each.graph) for each in subgraphs)
        inner = [
            _Schedule(g, self._symbols, self._tf32, self._locator, {}).counted() for g in parts
        ]
        if counting.is_control_flow(call):
            self._counts.caveats.append(
                "torch.cond and while_loop count as their largest body, once"
            )
            inner = [max(inner, key=lambda each: sum(k.bytes_moved for k in each.kernels))]
        for each in inner:
            self._syncs += (item for _, item in each.items if isinstance(item, Stall))
            self._counts.caveats += each.caveats
            yield from each.kernels

    def _sync(self, reason: str, location: SourceLocation) -> None:
        self._syncs.append(Stall(reason, location.source, location.module))

    def _made(self, call: Any) -> list[Any]:
        """Return the results of a call, through any nesting of lists."""
        if _is(call, "UserDefinedTritonKernel"):  # it writes into its arguments
            return []
        parts = self._results.get(call.get_name())
        return [each for part in parts for each in self._made(part)] if parts else [call]

    def _operand(self, tensor: Any) -> Operand:
        size, dtype = tuple(map(self._hint, tensor.get_size())), tensor.get_dtype()
        dense = [math.prod(size[at + 1 :]) for at in range(len(size))]
        stride = tuple(map(self._hint, tensor.maybe_get_stride() or dense))
        return Operand(size, stride, dtype_name(dtype), dtype.itemsize)

    def _with_padding(self, kernel: CountedKernel, operands: list[Any]) -> CountedKernel:
        """Note what padding moves, where the matmul is padded or a timing might pad it."""
        matmul = self._matmuls.get(kernel.shape)
        if matmul is None or not any(matmul.misalignment):
            return kernel
        if matmul.padded:
            trait = "padded"
        elif matmul.reason == "needs_timing":
            trait = "may_be_padded"
        elif self._facts.is_timed and matmul.reason in _TIMED:
            trait = "timed_unpadded"
        else:
            return kernel
        itemsize = matmul.dtype.itemsize
        # Inductor expects to fuse the pad of an intermediate, and then launches it by itself. The
        # result is sliced, which copies nothing.
        copied = sum(copied_elements(matmul.shape, matmul.misalignment))
        rows = row_lengths(kernel.layout, *matmul.shape)
        (m, k, _), (odd_m, odd_k, _) = matmul.shape, matmul.misalignment
        if odd_k and not odd_m and any(self._has_room(each, (m, k)) for each in operands):
            kernel = replace(kernel, arithmetic={PADDED_IN_PLACE: 2 * m * k * itemsize})
        return replace(
            kernel,
            traits=(trait,),
            pad_bytes=2 * kernel.shape[0] * copied * itemsize,
            odd_size=next((size for size in rows if size * itemsize % ALIGNED), kernel.odd_size),
        )

    def _has_room(self, tensor: Any, size: tuple[int, int]) -> bool:
        """Return whether a generated kernel wrote this matrix with room for longer rows."""
        buffer = self._graph.name_to_buffer.get(tensor.get_name())
        if not (buffer is not None and _is(buffer, "ComputedBuffer")):
            return False
        own = self._operand(buffer)
        return own.size == size and own.stride[1] == 1 and own.stride[0] > size[1]

    def _copies_weight(self, node: Any, kernel: CountedKernel, origins: list[Node]) -> bool:
        """Training needs autocast's casts, a pad belongs to its matmul, and a lookup is no copy."""
        reads = {dep.name for dep in node.read_writes.reads}
        if not reads or not reads <= self._weights or kernel.shape[1] > 1:
            return False
        if any(each.get_mutations() for part in node.get_nodes() for each in part.get_outputs()):
            return False
        names = set(_op_names(origins))
        expands = kernel.shape[0] > sum(self._hint(self._graph.get_numel(each)) for each in reads)
        pads = "constant_pad_nd" in names and (
            any(each.padded for each in self._facts.record.matmuls)
            or any(_ALIGNED_LAYER in (each.meta.get("stack_trace") or "") for each in origins)
        )
        if expands or pads or not names.isdisjoint(GATHERS):
            return False
        self._weights |= node.get_buffer_names()
        return self._facts.is_inference or not names <= {"to_copy"}

    def _owner(self, name: str) -> str:
        """Return the buffer that owns this buffer's memory."""
        buffer = self._graph.name_to_buffer.get(name)
        if buffer is not None and _is(spec := buffer.get_output_spec(), "NonOwningLayout"):
            return self._owner(spec.view.get_name())
        if buffer is not None and (mutated := buffer.get_mutation_names()):
            return self._owner(mutated[0])
        return name

    def _follow_memory(self, node: Any, location: SourceLocation) -> None:
        counts, step = self._counts, self._counts.steps
        for dep in node.read_writes.reads:
            owner = self._owner(dep.name)
            counts.last_read[owner] = step
            if owner in counts.blocks:
                counts.blocks[owner].last = step
        buffers = (each.node for part in node.get_nodes() for each in part.get_outputs())
        for made in (each for buffer in buffers for each in self._made(buffer)):
            name = self._owner(made.get_name())
            buffer = self._graph.name_to_buffer.get(name)
            is_new = name not in counts.blocks and name not in self._graph.removed_buffers
            if is_new and buffer is not None and _is_tensor(buffer) and _on_gpu(buffer):
                size, stride, _, itemsize, _ = self._operand(buffer)
                span = 1 + sum((n - 1) * each for n, each in zip(size, stride, strict=True))
                nbytes = span * itemsize if all(size) else 0
                counts.blocks[name] = Block(nbytes, step, step, location.module)
                if name in self._in_place:
                    counts.overwrites[name] = self._owner(self._in_place[name])


def _expr(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _examples(arguments: Any) -> dict[str, Any]:
    """Replace the nodes among some arguments by their fake tensors."""
    values = map_arg(tuple(arguments.values()), lambda each: each.meta.get("val"))
    return dict(zip(arguments, values, strict=True))


def _is_tensor(value: Any) -> bool:
    try:
        return value.get_dtype() is not None and value.get_size() is not None
    except (AttributeError, NotImplementedError):
        return False


def _has_size(node: Node, symbol: Any) -> bool:
    value = node.meta.get("val")
    sizes = [value, *(n for tensor in eager.tensors(value) for n in tensor.shape)]
    return any(isinstance(n, torch.SymInt) and symbol in n.node.expr.free_symbols for n in sizes)


def _is_op(value: Any) -> bool:
    return hasattr(value, "overloadpacket")


def _on_gpu(value: Any) -> bool:
    device = value.get_device()
    return device is not None and device.type == "cuda"


def _origins(parts: Sequence[Any]) -> list[Node]:
    found = {each for part in parts if part.node for each in part.node.get_origins()}
    return sorted(each for each in found if each.op == "call_function")


def _op_names(origins: list[Node]) -> Iterator[str]:
    for node in origins:
        op: Any = node.meta.get("original_aten") or node.target
        op = node.target if _is_op(op) and op_calls.name_of(op).endswith("mm") else op
        if _is_op(op) and not op.is_view and op_calls.name_of(op) not in _UNNAMED:
            yield op_calls.name_of(op)


def _name(origins: list[Node]) -> str:
    names = list(dict.fromkeys(_op_names(origins)))
    names = [each for each in names if not op_calls.is_library_op(each)]  # it only feeds those
    names = [each for each in names if each != "to_copy"] or names or ["copy"]
    return "+".join(names[-_MOST_OPS_IN_A_NAME:])


def _in_math_attention(kernel: CountedKernel, origins: Sequence[Node | None]) -> CountedKernel:
    """Tag a kernel that is a matmul or the softmax of decomposed attention."""

    def is_part(node: Node) -> bool:
        calls = (
            node.meta.get("source_fn_stack") or node.meta.get("fwd_source_fn_stack") or [("", "")]
        )
        name = " ".join(_op_names([node]))
        return "scaled_dot_product_attention" in str(calls[-1][1]) and (
            "bmm" in name or "softmax" in name
        )

    if kernel.kind != "attention" and any(map(is_part, filter(None, origins))):
        return replace(kernel, traits=(*kernel.traits, "math_attention"))
    return kernel
