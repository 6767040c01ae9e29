"""Compile one function with the real Inductor, and record each graph that it lowers."""

import contextlib
import functools
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.fx import GraphModule

from .._torch import compiling, eager, private
from ..cost.counts import CountedKernel, Stall
from ..cost.trace.cuda_graphs import CudaGraphParts
from ..cost.trace.hidden_copies import hidden_copies
from ..cost.trace.meter import Meter
from ..cost.trace.scheduled import LoweredGraph
from ..matmuls.nodes import matmuls_within
from ..matmuls.records import Graph, Phase
from ..production.plans.backend import Pinned
from ..simulate.graph import SimulatedGraph
from ..simulate.memory import Memory
from ..simulate.ops import Ops
from ..simulate.simulation import Simulation
from ..simulate.unlowered import unlowered
from ..source_lines import user_line
from ..timing.lock import GpuLock, Use
from ..values.exactness import full_precision_sums
from . import benchmarking, caches, dynamo
from .capture.autotuning import Autotuning, Choose
from .capture.decisions import Decisions, TimingsFor
from .capture.lowering import Lowering
from .capture.tagging import Sites
from .poison import Poison
from .settings import Settings
from .targets import Target

# The candidate that every matmul must take, or that of the nth matmul of a phase.
Forced = int | Mapping[tuple[Phase, int], int] | None


class Compiler:
    """A compiler that patches Inductor only while a graph compiles, and records each graph.

    With no function, it takes graphs from someone else's `torch.compile`.
    """

    def __init__(
        self,
        fn: Callable[..., Any] | None,
        target: Target,
        config: Mapping[str, Any],
        timings_for: TimingsFor,
        lock: GpuLock,
        compile_options: Mapping[str, Any],
        candidate: Forced = None,
        simulation: Simulation | None = None,
        meter: Meter | None = None,
    ) -> None:
        options = dict(compile_options)
        self._pinned = options.pop("backend", None)
        if not isinstance(self._pinned, Pinned | None):
            raise ValueError("the backend is always Inductor: drop backend=, or give pinned(plan)")
        # Eager's random numbers, so that results can be compared.
        asked = {"fallback_random": True, **target.config}
        asked |= {**(options.pop("options", None) or {}), **config}
        self.settings = Settings(asked, options.pop("mode", None), options.get("dynamic"))
        self.graphs: list[Graph] = []
        self.calls: list[int] = []  # how often each graph that Dynamo traced has run
        self.has_graph_breaks = self.has_meta_inputs = False
        self._target, self._lock, self._candidate = target, lock, candidate
        # With unused values, a simulated graph skips its arithmetic, which is slow on a CPU.
        self._full_precision = self._values_unused = False
        caller = user_line([(f.f_code.co_filename, n) for f, n in traceback.walk_stack(None)][::-1])
        self._sites = Sites(caller or "")
        self._decisions = Decisions(timings_for, target.is_real_gpu, lock)
        self._poison = Poison()
        if simulation is None and target.simulated_gpu:
            simulation = Simulation(target.simulated_gpu)
        self.simulation = simulation
        self.meter = meter or Meter(target.has_cost, simulation)
        self._traced = None if fn is None else dynamo.Traced(fn, self.compile_graph, **options)
        self._folder = tempfile.TemporaryDirectory(prefix="padmm-")

    @property
    def call(self) -> Callable[..., Any]:
        assert self._traced is not None
        return self._traced.call

    def active(self) -> private.Patch:
        """Return the block in which to use `call`, and to run its backward pass."""
        assert self._traced is not None
        return private.together(
            self.on_target(), self._traced.active(), self.meter.watching_dynamo()
        )

    def on_target(self) -> private.Patch:
        """Return the block in which the function, compiled or not, sees the target's GPU."""
        return self.simulation.running() if self.simulation else contextlib.nullcontext()

    @contextlib.contextmanager
    def checking(self, full_precision: bool = False, values_unused: bool = False) -> Iterator[None]:
        """Enter `active` for an untimed call, which may autotune and gets poisoned buffers."""
        # A CUDA graph would record the poisoning, and replay it in every timed call.
        captured = self.settings["triton.cudagraphs"]
        self._full_precision, self._values_unused = full_precision, values_unused
        try:
            with (
                benchmarking.steadied(self._lock),
                contextlib.nullcontext() if captured else self._poison.applied(),
                self.active(),
            ):
                yield
        finally:
            self._full_precision = self._values_unused = False

    def close(self) -> None:
        if self._traced is not None:
            self._traced.close()
        self.meter.close()
        self._folder.cleanup()

    def _compiling(self) -> private.Patch:
        return private.together(
            self._lock.holding(Use.NONE),
            caches.isolated(Path(self._folder.name)),
            self.meter.paused(),
            dynamo.trace_log_uncaptured(),
        )

    def compile_graph(self, gm: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        # After a graph break, Python code may branch on the values.
        self.has_graph_breaks |= not dynamo.is_whole_function(gm)
        self._values_unused &= not self.has_graph_breaks
        self.has_meta_inputs |= any(tensor.is_meta for tensor in eager.tensors(inputs))
        trace = len(self.calls)
        self.calls.append(0)
        compile_id = self.meter.note_compile()
        lower = functools.partial(self._lower, trace, compile_id, self._hidden_copies(gm, inputs))
        with (
            self._compiling(),
            self._pinned.applied() if self._pinned else contextlib.nullcontext(),
            self._target.deciding(),
            self._sites.tagging(),
            self._decisions.watching(),
        ):
            compiled = compiling.COMPILE_FX.get()(
                gm, inputs, inner_compile=lower, config_patches=self.settings.patches()
            )

        def call(*args: Any) -> Any:
            self.calls[trace] += 1
            if not self._full_precision:
                return compiled(*args)
            with full_precision_sums():  # set in here, where Dynamo's guards cannot see it
                return compiled(*args)

        return call

    def _hidden_copies(self, gm: GraphModule, inputs: list[Any]) -> list[CountedKernel | Stall]:
        if not self.simulation:
            return []
        return list(hidden_copies(gm, inputs, self.simulation.ops.memory, self.meter.locator))

    def _forcing(self, phase: Phase) -> Choose:
        """Return the lookup of the forced candidate for each matmul of this phase's next graph."""
        forced = self._candidate
        earlier = sum(len(graph.matmuls) for graph in self.graphs if graph.phase == phase)
        if isinstance(forced, Mapping):
            return lambda index: forced.get((phase, earlier + index))
        return lambda index: forced

    def _lower(
        self,
        trace: int,
        compile_id: str,
        copies: list[CountedKernel | Stall],
        gm: GraphModule,
        inputs: list[Any],
        **options: Any,
    ) -> Any:
        """Lower and record one graph. A backward graph gets here only at its first use."""
        phase: Phase = "backward" if options.get("is_backward") else "forward"
        lowering, parts = Lowering(phase), CudaGraphParts()
        inner = compiling.COMPILE_FX_INNER.get()
        computes = any(node.op.startswith("call") for node in gm.graph.nodes)
        guessed = False
        simulation = self.simulation
        ops = simulation.ops if simulation else Ops(Memory())
        tracing = simulation.tracing() if simulation else contextlib.nullcontext()
        with self._compiling(), tracing, lowering.watching(), parts.lowering():
            nodes = list(matmuls_within(gm))
            matmuls = self._sites.read(nodes, phase)
            traced = {each.args: each for each in nodes}
            tuning = Autotuning(nodes, matmuls, self._forcing(phase), not simulation)
            if not self._target.lowers:
                self.graphs.append(Graph(phase, matmuls, trace=trace))
                return unlowered(gm, ops, lambda: not self._values_unused)
            if simulation and computes:
                simulated = SimulatedGraph(gm, ops, lambda: not self._values_unused)
                with tuning.watching():
                    compiled = simulated.lower(inner, inputs, **options)
                guessed = simulated.guessed_backend
            else:
                with self._poison.collecting(), tuning.watching():
                    compiled = inner(gm, inputs, **options)
        if computes and lowering.code is None:
            raise private.changed(
                f"{compiling.CODEGEN} is not called in this process "
                "(is TORCHINDUCTOR_FX_COMPILE_MODE set?)"
            )
        buffers, considered = lowering.padded_buffers, lowering.considered_padding
        graph = Graph(
            phase, tuning.matmuls, buffers, lowering.code or "", considered, guessed, trace
        )
        self.graphs.append(graph)
        lowered = LoweredGraph(
            lowering.graph,
            graph,
            compile_id,
            parts,
            traced,
            set(options.get("static_input_idxs", ())),
            bool(options.get("is_inference")),
            self._target.is_real_gpu,
            lowering.in_place,
            self._target.capability or (9, 0),
            copies if phase == "forward" else (),
        )
        self.meter.follow(compiled, lowered)
        return compiled
