"""Put the graphs and the eager ops of one call in order, and count them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ..aten_families import family_of
from ..counts import DETERMINISTIC, IMPLICIT, CountedKernel, Counts, Stall
from ..order import ORDERS_STREAMS, Event, format_events, reuse_cuda_events
from ..scratch import scratch_bytes
from . import scheduled
from .allocations import Storage
from .locations import SourceLocation, SourceLocator, joined
from .memory import Block, Lifetimes
from .scheduled import GraphCounts, LoweredGraph

T = TypeVar("T", CountedKernel, Stall)
_ATOMIC_FAMILIES = ("scatter", "index add", "atomic add", "atomic reduce", "interpolation backward")


class GraphRun(NamedTuple):
    graph: LoweredGraph
    sizes: tuple[int | None, ...]  # its arguments that are integers, in their places
    tf32: tuple[bool, bool]
    caller: SourceLocation
    inputs: Sequence[Storage | None]
    outputs: list[Storage | None]
    is_pinned: bool  # the host's tensors among its inputs are in pinned memory
    replayed_parts: set[int]  # those that Inductor ran as CUDA graphs
    sizes_found: dict[object, int]  # by symbol, those that depend on values


class EagerOp(NamedTuple):
    kernels: Sequence[CountedKernel] = ()
    syncs: Sequence[Stall] = ()
    host_events: Sequence[Event] = ()  # if one is a sync, `syncs` only names it
    module: str = ""
    inputs: Sequence[Storage] = ()
    outputs: Sequence[Storage] = ()
    caveats: Sequence[str] = ()


class Action(NamedTuple):
    """A graph's run or an eager op, with where it ran."""

    what: GraphRun | EagerOp
    stream: int = 0
    is_replayed: bool = False  # within a CUDA graph that the program captured
    tick: int = 0  # the number of actions before it
    deterministic: tuple[str, ...] = ()  # the kinds of kernels that had to be so


class GraphCounter:
    """A cache of the counts of graphs, which the calls of one step share."""

    def __init__(self) -> None:
        self._locator = SourceLocator()
        self._counted: dict[object, GraphCounts] = {}

    def count(self, run: GraphRun) -> GraphCounts:
        key = (id(run.graph), run.sizes, run.tf32, *run.sizes_found.items())
        if key not in self._counted:
            self._counted[key] = scheduled.count(
                run.graph, run.sizes, run.sizes_found, run.tf32, self._locator
            )
        return self._counted[key]


class CallTotals:
    """The counts of one call, apart from Dynamo's stalls. `held` is as for `Lifetimes.peak`."""

    def __init__(
        self,
        actions: Iterable[Action],
        held: Iterable[Storage],
        counter: GraphCounter,
        workspace_bytes: int,
    ) -> None:
        self.graphs: list[LoweredGraph] = []  # once for each run
        self.caveats: dict[str, None] = {}
        self._kernels: list[CountedKernel] = []
        self._syncs: list[Stall] = []
        self._skips: dict[Stall, None] = {}
        self._events: list[Event] = []
        self._lifetimes = Lifetimes()
        # Streams and CUDA events are numbered by their first use, so that any run counts alike.
        self._streams, self._stream = {0: 0}, 0
        self._cuda_events: dict[int, int] = {}
        self._in_cuda_graph_pool: set[Storage | None] = {None}
        self._multiplying: set[tuple[str, int]] = set()  # backward passes have their own thread
        for action in actions:
            start, self._deterministic = self._lifetimes.step, action.deterministic
            if self._stream != (stream := self._stream_number(action.stream)):
                self._stream = stream
                self._events.append(Event("stream", stream))
            if isinstance(action.what, GraphRun):
                self._add_graph(action.what, counter.count(action.what), action.is_replayed)
                is_backward = action.what.graph.record.phase == "backward"
            else:
                self._add_eager(action.what, action.is_replayed)
                is_backward = any(each.phase == "backward" for each in action.what.kernels)
            self._lifetimes.end_action(action.tick, self._lifetimes.step - start, is_backward)
        self._lifetimes.reserve(len(self._multiplying) * workspace_bytes)
        peak = self._lifetimes.peak(held)
        self.counts = Counts(
            tuple(self._kernels),
            peak.by_module,
            host_syncs=tuple(self._syncs),
            cuda_graph_skips=tuple(self._skips),
            order=format_events(reuse_cuda_events(self._events)),
            peak_by_use=peak.by_use,
        )

    def _stream_number(self, stream_id: int) -> int:
        return self._streams.setdefault(stream_id, len(self._streams))

    def _add_kernel(self, kernel: CountedKernel, is_replayed: bool) -> None:
        self._events.append(Event("replayed" if is_replayed else "launch", len(self._kernels)))
        if kernel.kind in self._deterministic and _uses_atomics(kernel):
            kernel = replace(kernel, traits=(*kernel.traits, DETERMINISTIC))
        self._kernels.append(kernel)
        if kernel.kind == "matmul":
            self._multiplying.add((kernel.phase, self._stream))

    def _add_eager(self, op: EagerOp, is_replayed: bool) -> None:
        events = (each for each in op.host_events if not is_replayed or each.kind in ORDERS_STREAMS)
        self._events += map(self._renumbered, events)
        for kernel in op.kernels:
            self._add_kernel(kernel, is_replayed)
        self._syncs += op.syncs
        self.caveats |= dict.fromkeys(op.caveats)
        if op.syncs and not any(each.kind.startswith("sync") for each in op.host_events):
            self._events.append(Event("sync", self._stream))
        self._lifetimes.step += 1
        if [each.op for each in op.kernels] == ["foreach_zero"]:
            return  # or the gradients that it clears before a forward pass would count as weights
        for storage in op.inputs:
            self._lifetimes.read(storage, self._lifetimes.step)
        for storage in op.outputs:
            self._lifetimes.write(storage, op.module)
        if size := max(map(scratch_bytes, op.kernels), default=0):
            step = self._lifetimes.step
            self._lifetimes.allocate(Block(size, step, step, op.module, "workspaces"))

    def _renumbered(self, event: Event) -> Event:
        if event.kind == "sync":
            return Event("sync", self._stream_number(event.number))
        if event.kind in ("record", "finish", "wait", "sync_event"):
            number = self._cuda_events.setdefault(event.number, len(self._cuda_events))
            return Event(event.kind, number)
        return event

    def _add_graph(self, run: GraphRun, counts: GraphCounts, is_replayed: bool) -> None:
        def placed(item: T) -> T:
            module = joined(run.caller.module, item.module)
            return replace(item, module=module, source=item.source or run.caller.source)

        self.graphs.append(run.graph)
        if not is_replayed:
            kind = "graph" if run.graph.is_inference else "training_graph"
            self._events.append(Event(kind, len(run.inputs)))
        if run.replayed_parts:
            self._copy_into_cuda_graph(run)
        last_part = None
        for part, item in counts.items:
            if isinstance(item, Event):
                self._events.append(self._renumbered(item))
                continue
            if isinstance(item, Stall):
                self._syncs.append(placed(item))
                self._events.append(Event("sync", self._stream))
                continue
            if part != last_part and part in run.replayed_parts:
                self._events.append(Event("managed_replay"))
            last_part = part
            kernel = placed(_pinned(item) if run.is_pinned else item)
            self._add_kernel(kernel, is_replayed or part in run.replayed_parts)
        self._skips |= dict.fromkeys(map(placed, (*run.graph.parts.skips, *counts.left_out)))
        self.caveats |= dict.fromkeys(counts.caveats)
        self._follow_memory(run, counts)

    def _copy_into_cuda_graph(self, run: GraphRun) -> None:
        """Count the copy of the inputs whose addresses may change into the CUDA graph's own."""
        moving = (each for at, each in enumerate(run.inputs) if at not in run.graph.static_inputs)
        size = sum(each.bytes for each in moving if each and each not in self._in_cuda_graph_pool)
        self._in_cuda_graph_pool.update(run.outputs)
        if size:
            copy = CountedKernel("aten", "cuda_graph_inputs", "uint8", (size,), {"plain": 2 * size})
            copy = replace(copy, traits=(IMPLICIT,), phase=run.graph.record.phase)
            self._add_kernel(replace(copy, **run.caller._asdict()), is_replayed=False)

    def _follow_memory(self, run: GraphRun, counts: GraphCounts) -> None:
        lifetimes, start, blocks = self._lifetimes, self._lifetimes.step, {}
        for name, given in zip(counts.inputs, run.inputs, strict=False):
            if given:
                lifetimes.read(given, start + 1)
                blocks[name] = lifetimes.read(given, start + counts.last_read.get(name, 0))
        for name, block in counts.blocks.items():
            first, last = start + block.first, start + block.last
            module = joined(run.caller.module, block.module)
            blocks[name] = lifetimes.allocate(Block(block.bytes, first, last, module, block.use))
        for name, old in counts.overwrites.items():
            if old in blocks and blocks[old].last <= blocks[name].first:
                blocks[old].last = blocks[name].first  # Inductor keeps it until then
                blocks[name].first += 1
        lifetimes.step += counts.steps
        for output, result in zip(counts.outputs, run.outputs, strict=False):
            if output in blocks and result:
                blocks[output].last = max(blocks[output].last, lifetimes.step)
                lifetimes.name(result, blocks[output])


def _uses_atomics(kernel: CountedKernel) -> bool:
    """Return whether an op's usual kernel adds in no fixed order."""
    if kernel.kind in ("attention", "convolution"):
        return kernel.phase == "backward"
    return family_of(kernel.op) in _ATOMIC_FAMILIES


def _pinned(kernel: CountedKernel) -> CountedKernel:
    if "to_gpu" not in kernel.traits:
        return kernel
    return replace(kernel, traits=("to_gpu", "pinned"))
