"""Observe which parts of a graph Inductor runs as CUDA graphs, and why it skips others."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..._torch import cuda_graphs, private
from ...simulate.cuda_graphs import SimulatedCudaGraph
from ...source_lines import portable_lines, printed_frames
from ..counts import Stall

_PREFIX = re.compile(r"((skipping|disabling) cudagraphs? (due to )?)+")
_MUTATED_INPUTS = (
    "the step writes to an argument: register it as a buffer, or give it to mark_static_address"
)


class CudaGraphParts:
    """The parts of one graph. Inductor splits a graph at the ops that a CUDA graph cannot hold."""

    def __init__(self) -> None:
        self.skips: list[Stall] = []
        self.left_out: dict[str, str] = {}  # the reason, by the name of a scheduled node
        self._part_of: dict[str, int] | None = None  # None if the graph is not split
        self._wrapped = self._running = 0

    def part_of(self, node: str) -> int | None:
        return 0 if self._part_of is None else self._part_of.get(node)

    def lowering(self) -> private.Patch:
        """Patch the split of the schedule, and the wrapping of each part in a CUDA graph.

        If torch goes around them, no part is seen to be replayed, and the tests of that fail.
        """
        return private.together(
            cuda_graphs.PARTITION.wrap(self._partition),
            cuda_graphs.WRAP_IN_CUDA_GRAPH.wrap(self._wrap),
            cuda_graphs.SKIP_WARNING.wrap(self._note_skip),
        )

    @contextlib.contextmanager
    def running(self, replayed: set[int]) -> Iterator[None]:
        """Add each part to `replayed` that is replayed in this block."""
        if not self._wrapped:
            yield
            return

        def replay(real: Callable[..., None], graph: Any) -> None:
            replayed.add(self._running)
            real(graph)

        kinds = {torch.cuda.CUDAGraph, SimulatedCudaGraph}
        patches = (private.wrap_public(kind, "replay", replay) for kind in kinds)
        with private.together(*patches), cuda_graphs.SKIP_WARNING.wrap(self._note_skip):
            yield

    def _partition(self, real: Callable[..., Any], scheduler: Any) -> Any:
        partitions, signatures = real(scheduler)
        pairs = list(zip(partitions, signatures, strict=True))
        kept = [nodes for nodes, signature in pairs if not signature.skip_cudagraph]
        self._part_of = {node.get_name(): n for n, nodes in enumerate(kept) for node in nodes}
        for node in (node for nodes in partitions for node in nodes):
            if cuda_graphs.ENABLED.get() and (reason := scheduler.should_partition(node)):
                self.left_out[node.get_name()] = reason
        return partitions, signatures

    def _wrap(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
        run, part = real(*args, **kwargs), self._wrapped
        self._wrapped += 1

        def run_part(inputs: Any) -> Any:
            self._running = part
            return run(inputs)

        return run_part

    def _note_skip(self, real: Callable[..., None], message: str, *args: Any) -> None:
        if _PREFIX.match(message):
            reason = _PREFIX.sub("", message).partition(". Found from")[0].strip()
            if "mutated inputs" in reason:
                reason = _MUTATED_INPUTS
            lines = portable_lines(printed_frames(message))
            self.skips.append(Stall(reason, lines[-1] if lines else ""))
        real(message, *args)
