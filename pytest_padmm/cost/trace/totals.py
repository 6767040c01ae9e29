"""Add up the graphs that one call ran, and the ops that ran eagerly between them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ..counts import CountedKernel, Stall
from . import scheduled
from .locations import SourceLocation, SourceLocator, joined
from .memory import Block, Storage, Timeline
from .scheduled import GraphCounts, LoweredGraph

T = TypeVar("T", CountedKernel, Stall)


class GraphRun(NamedTuple):
    graph: LoweredGraph
    sizes: tuple[int | None, ...]  # its arguments that are integers, in their places
    tf32: tuple[bool, bool]
    caller: SourceLocation
    inputs: Sequence[Storage | None]
    outputs: list[Storage | None]


class EagerOp(NamedTuple):
    kernels: Sequence[CountedKernel]
    syncs: Sequence[Stall]
    module: str = ""
    inputs: Sequence[Storage] = ()
    outputs: Sequence[Storage] = ()


class CallTotals:
    def __init__(self, events: Iterable[GraphRun | EagerOp], kept: Iterable[Storage]) -> None:
        self.kernels: list[CountedKernel] = []
        self.syncs: list[Stall] = []
        self.unknown: dict[str, None] = {}  # what the counts leave out or guess, in order
        self._locator, self._timeline = SourceLocator(), Timeline()
        self._counted: dict[object, GraphCounts] = {}
        for event in events:
            if isinstance(event, GraphRun):
                self._add_graph(event)
            else:
                self._add_eager(event)
        self._timeline.keep(kept)
        self.peak = self._timeline.peak()

    def _add_eager(self, op: EagerOp) -> None:
        self.kernels += op.kernels
        self.syncs += op.syncs
        self._timeline.step += 1
        for storage in op.inputs:
            self._timeline.read(storage, self._timeline.step)
        for storage in op.outputs:
            self._timeline.write(storage, op.module)

    def _add_graph(self, run: GraphRun) -> None:
        def placed(item: T) -> T:
            module = joined(run.caller.module, item.module)
            return replace(item, module=module, source=item.source or run.caller.source)

        key = (id(run.graph), run.sizes, run.tf32)
        if key not in self._counted:
            self._counted[key] = scheduled.count(run.graph, run.sizes, run.tf32, self._locator)
        counts = self._counted[key]
        self.kernels += map(placed, counts.kernels)
        self.syncs += map(placed, counts.syncs)
        self.unknown |= dict.fromkeys(counts.unknown)
        self._follow_memory(run, counts)

    def _follow_memory(self, run: GraphRun, counts: GraphCounts) -> None:
        timeline, start, blocks = self._timeline, self._timeline.step, {}
        for name, given in zip(counts.inputs, run.inputs, strict=False):
            if given:
                blocks[name] = timeline.read(given, start + counts.last_read.get(name, 0))
        for name, block in counts.blocks.items():
            first, last = start + block.first, start + block.last
            module = joined(run.caller.module, block.module)
            blocks[name] = timeline.allocate(Block(block.bytes, first, last, module))
        for name, old in counts.overwrites.items():
            if old in blocks and blocks[old].last == blocks[name].first:
                blocks[old].last -= 1
        timeline.step += counts.steps
        for output, result in zip(counts.outputs, run.outputs, strict=False):
            if output in blocks and result:
                blocks[output].last = max(blocks[output].last, timeline.step)
                timeline.name(result, blocks[output])
