"""Lower a graph of fake CUDA tensors with no GPU, and stand in for its compiled code."""

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from .._torch import autotuning, compiling, distributed, eager, simulating
from . import devices, guesses, interpreter
from .ops import Ops, reads_values
from .properties import CUDA

# Each of these would run something on the GPU, or start workers that compile for it.
_WITHOUT_A_GPU = {
    "triton.autotune_at_compile_time": False,
    "autotune_in_subproc": False,
    compiling.TIMED_FUSION: False,
    "benchmark_fusion": False,
    "max_autotune_report_choices_stats": False,
    "compile_threads": 1,
}
_SymbolicLayout = tuple[Sequence[Any], Sequence[Any], torch.dtype, torch.device]


class SimulatedGraph:
    """A stand-in for a graph's generated code. Unless `computing()`, it only allocates.

    What it computes is the graph as Inductor's last pass left it.
    """

    def __init__(self, gm: GraphModule, ops: Ops, computing: Callable[[], bool]) -> None:
        self._gm, self._ops, self._computing = gm, ops, computing
        self._outputs: list[_SymbolicLayout | None] = []
        self._aliases: dict[int, int] = {}  # for an output that is a view of an input, its place
        self._operands: dict[Node, list[Sequence[Any] | None]] = {}  # the strides of custom ops'
        self._inputs = [node.meta.get("val") for node in gm.graph.find_nodes(op="placeholder")]
        self._partitions: list[Callable[..., Any]] = []
        self._partition_maps: list[Any] = []
        self._parts: dict[frozenset[Node], GraphModule] = {}  # by the outputs that they compute
        self._finds_sizes = self.guessed_backend = False

    def lower(self, compile_inner: Callable[..., Any], inputs: list[Any], **options: Any) -> Any:
        """Run Inductor's last passes, its lowering and its code generation.

        The patches take out each step that would touch the GPU: loading kernels, timing
        candidates, and making constants there. If torch adds such a step, the compile fails for
        want of a driver.
        """
        devices.relabel(self._gm, "meta" if self._ops.memory.has_meta else "cpu")
        with (
            compiling.COMPILE_TO_MODULE.wrap(self._generate),
            compiling.CONSTANT_NAME.replace(lambda graph, name, device: name),
            simulating.LOWER_CONSTANT.wrap(self._constant),
            interpreter.keeping_lowered_patterns(),
            autotuning.PRECOMPILE_CHOICES.replace(lambda *args, **kwargs: dict),
            autotuning.TIME_CHOICES.replace(staticmethod(self._rank)),
            autotuning.TUNE_ONE_SIZE.replace(staticmethod(lambda time, first, *limits: first)),
            autotuning.LOG_CHOICES.replace(staticmethod(lambda *args, **kwargs: None)),
            compiling.PATCH_CONFIG.get()(_WITHOUT_A_GPU),
        ):
            compiled = compile_inner(self._gm, inputs, **options)
        # Without CUDA graphs Inductor wraps the call to align its inputs, which have no addresses.
        if hasattr(compiled, "current_callable") and not options.get("cudagraphs"):
            compiled.current_callable = self._call
        return compiled

    def _constant(self, real: Callable[..., Any], graph: Any, target: str, *args: Any) -> Any:
        """Move a constant to the GPU in the lowered graph, since its values lie on the CPU."""
        lowered, value = real(graph, target, *args), graph.current_node.meta.get("val")
        if isinstance(value, torch.Tensor) and value.is_cuda:
            return simulating.TO_DEVICE.get()(lowered, CUDA)
        return lowered

    def _generate(self, real: Callable[..., Any], graph: Any) -> types.SimpleNamespace:
        """Generate the code, and neither load it nor put it in a cache."""
        graph.codegen()
        graph.cache_key, graph.cache_path, graph.cache_linemap = "simulated", None, []
        self._gm, self._finds_sizes = graph.module, interpreter.finds_sizes(graph.module)
        self._outputs = [
            (out.get_size(), out.get_stride(), out.get_dtype(), out.get_device())
            if out.has_tensor_output()
            else None
            for out in graph.graph_outputs
        ]
        places = {name: place for place, name in enumerate(graph.graph_input_names)}
        self._aliases = {
            index: places[out.get_name()]
            for index, out in enumerate(graph.graph_outputs)
            if out.has_tensor_output() and out.get_name() in places
        }
        self._operands = {
            kernel.fx_node: [each.maybe_get_stride() for each in kernel.inputs]
            for kernel in graph.operations
            if isinstance(kernel, simulating.FALLBACK_KERNEL.get())
            and getattr(kernel.fx_node.target, "namespace", "aten") not in ("aten", "prims")
        }
        self._partition_maps = graph.partition_maps or []
        runner = types.SimpleNamespace(recursively_apply_fns=self._wrap_partitions, partitions=[])
        return types.SimpleNamespace(call=self._call, runner=runner)

    def _wrap_partitions(self, wrappers: Sequence[Callable[..., Any]]) -> None:
        """Give Inductor a function to wrap in a CUDA graph for each partition. None computes."""
        self._partitions = [wrap(lambda inputs: []) for wrap in wrappers]

    def _rank(self, choices: Sequence[Any], *args: Any, **kwargs: Any) -> dict[Any, float]:
        """Stand in for autotuning: the first Triton template wins."""
        template = autotuning.TEMPLATE_CHOICE.get()
        ranked = sorted(choices, key=lambda choice: not isinstance(choice, template))
        self.guessed_backend |= len({isinstance(choice, template) for choice in choices}) > 1
        return {choice: 1.0 + place for place, choice in enumerate(ranked)}

    def _call(self, args: list[Any]) -> list[Any]:
        for partition, places in zip(self._partitions, self._partition_maps, strict=False):
            partition([None if at is None else args[at] for at in places.input_index_mapping])
        results = self._results(args)
        self._ops.memory.note_allocated(eager.tensors(results))
        if self._partitions:
            storages = (each.untyped_storage() for each in eager.tensors(results))
            self._ops.memory.cuda_graph_results.update(storages)
        return results

    def _results(self, args: list[Any]) -> list[Any]:
        evaluated = functools.partial(_evaluated, self._symbols(args))
        sizes = [layout and evaluated(layout[0]) for layout in self._outputs]
        strides = [layout and evaluated(layout[1]) for layout in self._outputs]
        expected = self._gm.graph.output_node().args[0]
        assert isinstance(expected, Sequence)
        unknown = (
            node is not None and None in (size, stride)
            for node, size, stride in zip(expected, sizes, strides, strict=True)
        )
        needs_values = any(unknown) or self._finds_sizes
        computed = None if needs_values else self._computed_outputs(args)

        def operand_strides(node: Node) -> list[list[int] | None] | None:
            if node.target is torch.ops.aten.as_strided.default:
                return [evaluated(node.all_input_nodes[0].meta["val"].stride())]
            return list(map(evaluated, self._operands[node])) if node in self._operands else None

        results: list[Any] = [None] * len(expected)
        if computed is None or computed:
            gm = self._gm if computed is None else self._part(computed)
            results = interpreter.run(gm, args, self._ops, operand_strides)
            with simulating.NO_DISPATCH_MODES.get()(), self._ops.intercepted():
                results = list(map(interpreter.with_strides, results, strides))
        for index, layout in enumerate(self._outputs):
            if layout and computed is not None and expected[index] not in computed:
                size, stride = sizes[index], strides[index]
                results[index] = allocated(self._ops, args, size, stride, *layout[2:])
                if index in self._aliases and (whole := args[self._aliases[index]]).is_meta:
                    # A weight that is saved for the backward pass must go when FSDP frees it.
                    with simulating.NO_DISPATCH_MODES.get()():
                        start = whole.untyped_storage(), whole.storage_offset()
                        results[index].set_(*start, size, stride)
        return results

    def _computed_outputs(self, args: list[Any]) -> frozenset[Node] | None:
        """Return the outputs that have values, or None if the call overwrites or reads values.

        Most graphs of a large model have few or none, and need not be run node by node.
        """
        memory = self._ops.memory
        if not self._computing():
            return frozenset()
        if not memory.has_meta:
            return None
        placeholders = self._gm.graph.find_nodes(op="placeholder")
        unknown = {
            node
            for node, value in zip(placeholders, args, strict=True)
            if isinstance(value, torch.Tensor) and not memory.has_values(value)
        }
        deferred = filter(None, map(memory.deferred, eager.tensors(args)))
        if any(guesses.EVEN in each.guesses for each in deferred):
            return None
        for node in self._gm.graph.nodes:
            inputs = node.all_input_nodes
            if node.op == "output":
                if unknown.issuperset(set(inputs) - set(placeholders)):
                    return frozenset()
                return frozenset(inputs) - (unknown - set(placeholders))
            if node.op == "call_function" and not _only_computes(node, unknown):
                return None
            if not unknown.isdisjoint(inputs) and not guesses.may_guess(node, unknown):
                unknown.add(node)
        return None

    def _part(self, outputs: frozenset[Node]) -> GraphModule:
        """Return the part of the graph that some outputs need. The other outputs are None."""
        if outputs not in self._parts:
            needed, nodes = set(outputs), list(self._gm.graph.nodes)
            for node in reversed(nodes):
                if node in needed or node.op == "placeholder":
                    needed.update([node, *node.all_input_nodes])
            graph, copies = Graph(), dict[Node, Node]()
            for node in filter(needed.__contains__, nodes):
                copies[node] = graph.node_copy(node, copies.__getitem__)
            graph.output(map_arg(nodes[-1].args[0], lambda n: copies[n] if n in outputs else None))
            self._parts[outputs] = GraphModule(self._gm, graph)
        return self._parts[outputs]

    def _symbols(self, args: list[Any]) -> dict[Any, int]:
        """Return the value of each symbol in this call's sizes and strides."""
        pairs = list(zip(self._inputs, args, strict=True))
        for fake, real in list(pairs):
            if isinstance(fake, torch.Tensor):
                pairs += zip(fake.shape + fake.stride(), real.shape + real.stride(), strict=True)
        symbolic = ((fake, real) for fake, real in pairs if isinstance(fake, torch.SymInt))
        # A nested tensor's ragged size is no number.
        return {fake.node.expr: real for fake, real in symbolic if isinstance(real, int)}


def _only_computes(node: Node, unknown: set[Node]) -> bool:
    """Return whether a node is one of torch's plain ops, and overwrites no known value."""
    op: Any = node.target
    if op is operator.getitem or distributed.is_functional(op):
        return True
    if getattr(op, "namespace", None) not in ("aten", "prims", "inductor") or reads_values(op):
        return False
    if any(each.device.type == "cpu" for each in eager.tensors(node.meta.get("val"))):
        return False
    return not simulating.written_arguments(op) or node.args[0] in unknown


def allocated(
    ops: Ops, args: list[Any], size: Any, stride: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    """Allocate a result without computing it."""
    has_meta = ops.memory.has_meta or any(tensor.is_meta for tensor in eager.tensors(args))
    hollow = has_meta and device.type != "cpu"
    with simulating.NO_DISPATCH_MODES.get()():
        return torch.empty_strided(size, stride, dtype=dtype, device="meta" if hollow else "cpu")


def _evaluated(symbols: dict[Any, int], sizes: Sequence[Any] | None) -> list[int] | None:
    """Evaluate symbolic sizes. Return None if one of them depends on values."""
    if sizes is None:
        return None
    expressions = (n.node.expr if isinstance(n, torch.SymInt) else n for n in sizes)
    try:
        return [int(n if isinstance(n, int) else n.subs(symbols)) for n in expressions]
    except TypeError:
        return None
