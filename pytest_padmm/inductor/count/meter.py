"""`Meter`: add up the graphs that one call runs, and the ops that run eagerly between them."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from ..._torch import counting, eager, private
from ...cost.counts import Counts, Kernel, Stall
from ...cost.library_ops import OpCall, Operand, kernels_of
from ...errors import CannotTell
from ...rules.operands import dtype_name
from ..capture.lowering import Lowering
from ..capture.records import Graph
from ..targets import Target
from . import op_calls, scheduled
from .dynamo_events import DynamoEvents
from .memory import Block, Timeline
from .places import Spot, Spots, joined
from .scheduled import GraphCounts, GraphFacts


class Meter:
    """It counts only inside `recording`, and on a target that is a GPU or simulates one.

    Counting must never fail a test that does not ask for a cost, so an error in it is kept until
    `counts` is called.
    """

    UNKNOWN = "what a step costs on a GPU"

    def __init__(self, target: Target) -> None:
        self._target = target
        self.works = target.lowers and (target.is_real_gpu or target.simulated_gpu is not None)
        self._spots, self._timeline = Spots(), Timeline()
        self.events = DynamoEvents(self._spots)
        self._kernels: list[Kernel] = []
        self._syncs: list[Stall] = []
        self.unknown: dict[str, None] = {}  # what the counts leave out or guess, in order
        self._error: Exception | None = None
        self._mode: Any = None
        self._recording = self._in_function = False
        self._callers: dict[object, list[Spot]] = collections.defaultdict(list)  # of each trace
        self._forward_ops: dict[int, Spot] = {}  # by autograd's sequence number

    def counts(self) -> Counts:
        if not self.works:
            raise CannotTell(self.UNKNOWN)
        if self._error:
            raise private.changed(
                f"counting a step's cost fails ({self._error!r})"
            ) from self._error
        peak_bytes, peak_module = self._timeline.peak()
        stalls = (self.events.breaks, tuple(self._syncs), tuple(self.events.recompiles))
        return Counts(tuple(self._kernels), peak_bytes, *stalls, peak_module)

    @contextlib.contextmanager
    def recording(self, eager_ops: bool = True) -> Iterator[None]:
        """Eager ops count while `function` runs, and in a backward pass."""
        if not self.works:
            yield
            return
        self._mode = counting.observer(self._eager_op) if eager_ops else None
        self._recording = True
        try:
            with self.events.watching(), self._mode or contextlib.nullcontext():
                yield
        finally:
            self._recording, self._mode = False, None
            self._spots.forget()

    def function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._in_function = True
            try:
                return fn(*args, **kwargs)
            finally:
                self._in_function = False

        return counted if self._recording else fn

    def keep(self, results: object) -> None:
        """These tensors are alive when the call ends."""
        if self.works:
            with self._guarded():
                self._timeline.keep(eager.tensors(results))

    def paused(self) -> private.Patch:
        """For compiling a graph and for running it, whose ops are counted from its schedule."""
        return counting.without(self._mode) if self._mode else contextlib.nullcontext()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = self._error or error

    def follow(
        self,
        compiled: Any,
        graph: Graph,
        lowering: Lowering,
        options: Mapping[str, Any],
        trace: object,
    ) -> None:
        """Count a lowered graph now, and add it each time that it runs."""
        if not (self._recording and lowering.graph and hasattr(compiled, "current_callable")):
            return
        forward = graph.phase == "forward"
        facts = GraphFacts(
            graph.phase,
            graph.matmuls,
            options.get("static_input_idxs", ()) if forward else (),
            bool(options.get("is_inference")),
            self._target.is_real_gpu,
            self._spots,
            lowering.in_place,
        )
        counts, run = GraphCounts(), compiled.current_callable
        with self._guarded():
            counts = scheduled.count(lowering.graph, facts)
        sizes: set[tuple[int, ...]] = set()

        def counted(args: list[Any]) -> Any:
            if not self._recording:
                return run(args)
            blocks: dict[str, Block] = {}
            with self.paused():
                with self._guarded():
                    sizes.add(tuple(each for each in args if isinstance(each, int)))
                    if len(sizes) > 1:
                        self.unknown[
                            "a dynamic graph ran at several sizes, and counts at its first"
                        ] = None
                    blocks = self._add(counts, args, self._caller(trace, forward))
                results = run(args)
                with self._guarded():
                    self._name_results(counts, blocks, results)
            return results

        compiled.current_callable = counted

    def _caller(self, trace: object, forward: bool) -> Spot:
        """A trace's backward graphs run in the reverse order of its forward ones."""
        callers = self._callers[trace]
        if forward:
            callers.append(self._spots.here())
            return callers[-1]
        return callers.pop() if callers else Spot()

    def _add(self, counts: GraphCounts, args: Sequence[Any], caller: Spot) -> dict[str, Block]:
        def placed(item: Any) -> Any:
            module = joined(caller.module, item.module)
            return replace(item, module=module, source=item.source or caller.source)

        self._kernels += map(placed, counts.kernels)
        self._syncs += map(placed, counts.syncs)
        self.unknown |= dict.fromkeys(counts.unknown)
        timeline, start, blocks = self._timeline, self._timeline.step, {}
        for name, given in zip(counts.inputs, args, strict=False):
            if isinstance(given, torch.Tensor) and self._on_gpu(given):
                blocks[name] = timeline.read(given, start + counts.last_read.get(name, 0))
        for name, block in counts.blocks.items():
            first, last = start + block.first, start + block.last
            module = joined(caller.module, block.module)
            blocks[name] = timeline.allocate(Block(block.bytes, first, last, module))
        for name, old in counts.overwrites.items():
            if old in blocks and blocks[old].last == blocks[name].first:
                blocks[old].last -= 1
        timeline.step += counts.steps
        return blocks

    def _name_results(self, counts: GraphCounts, blocks: Mapping[str, Block], results: Any) -> None:
        for name, result in zip(counts.outputs, results, strict=False):
            if name in blocks and isinstance(result, torch.Tensor):
                blocks[name].last = max(blocks[name].last, self._timeline.step)
                self._timeline.name(result, blocks[name])

    def _on_gpu(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type in ("meta", "cuda", self._target.device.type)

    def _eager_op(
        self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        node = counting.AUTOGRAD_NODE.get()()
        if (self._in_function or node) and not counting.COMPILE_CONTEXT.get()():
            with self._guarded():
                self._add_eager(op, counting.named_arguments(op, args, kwargs), result, node)

    def _add_eager(self, op: Any, arguments: dict[str, Any], result: Any, node: Any) -> None:
        given = list(eager.tensors({key: each for key, each in arguments.items() if key != "out"}))
        made = list(eager.tensors(result))
        name, on_gpu = op_calls.name_of(op), list(map(self._on_gpu, (*given, *made)))
        reason = op_calls.sync_reason(op, arguments, any(t.dtype == torch.bool for t in given[1:]))
        if (
            name in ("to_copy", "copy")
            and len(set(on_gpu)) > 1
            and not arguments.get("non_blocking")
        ):
            reason = op_calls.copy_reason(to_host=not on_gpu[-1])
        if not any(on_gpu) or not (reason or op_calls.launches(op)):
            return
        if node:
            spot = self._forward_ops.get(counting.sequence_number(node), Spot())
        else:
            spot = self._spots.here()
            self._forward_ops.setdefault(counting.NEXT_SEQUENCE_NUMBER.get()() - 1, spot)
        if reason:
            self._syncs.append(Stall(reason, spot.source, spot.module))
        if not op_calls.launches(op):
            return
        self._timeline.step += 1
        for tensor in filter(self._on_gpu, given):
            self._timeline.read(tensor, self._timeline.step)
        for tensor in filter(self._on_gpu, made):
            self._timeline.write(tensor, spot.module)
        inputs, outputs = ([_operand(t) for t in side if _is_dense(t)] for side in (given, made))
        copies_weight = (
            name in ("to_copy", "clone", "cat", "stack")
            and all(isinstance(each, torch.nn.Parameter) for each in given)
            and not (name == "to_copy" and torch.is_grad_enabled() and given[0].requires_grad)
        )
        more = (
            "eager",
            *["weight_copy"] * copies_weight,
            *["math_attention"] * (name == "safe_softmax"),
        )
        self._kernels += (
            replace(
                each,
                traits=(*each.traits, *more),
                phase="backward" if node else "forward",
                module=spot.module,
                source=spot.source,
            )
            for each in kernels_of(OpCall(name, inputs, outputs, arguments, op_calls.tf32()))
        )


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _operand(tensor: torch.Tensor) -> Operand:
    dtype, offset = tensor.dtype, int(tensor.storage_offset())
    return Operand(tuple(tensor.shape), tensor.stride(), dtype_name(dtype), dtype.itemsize, offset)
