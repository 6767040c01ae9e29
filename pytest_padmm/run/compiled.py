"""`Compiled`: a compiled function, its first result and what Inductor decided for it."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._torch import eager
from ..codecheck.code import Code
from ..compile import ptx
from ..compile.capture.decisions import TimingsFor
from ..compile.compiler import Compiler, Forced
from ..compile.gpu_rates import rates_on
from ..compile.targets import Target
from ..cost.price.step import Cost
from ..cost.trace.allocations import Storage
from ..cost.trace.totals import Action
from ..cost.trace.warm_up import WarmUp
from ..errors import CannotTell, CompileError, RecompileLimitError
from ..matmuls.records import Graph, Matmul, PaddedBuffer
from ..simulate.simulation import Simulation
from ..timing.lock import GpuLock
from ..values.calls import Call, Outcome
from .global_state import GlobalState

NO_VALUES = "values, which meta tensors do not have"
_RecordedCall = tuple[list[Action], list[Storage]]  # what it ran, and what it left alive


@dataclass(frozen=True)
class Recipe:
    """The function to compile, with its target and settings."""

    fn: Callable[..., Any]
    target: Target
    lock: GpuLock
    config: Mapping[str, Any] = field(default_factory=dict)
    timings_for: TimingsFor = lambda matmul: None
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    candidate: Forced = None
    baselines: Path | None = None  # the folder that may hold the GPU's own calibration
    # A run adds to these: what its checks left open, and what else the user should know.
    unanswered: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def given_timings(timings: Sequence[float] | None) -> TimingsFor:
    """Answer every timing with one pair, or leave the timing to Inductor."""
    if timings is None:
        return lambda matmul: None
    numbers = isinstance(timings, Sequence) and all(isinstance(t, (int, float)) for t in timings)
    if not numbers or len(timings) != 2 or not all(0 < time < math.inf for time in timings):
        raise ValueError(f"timings must be (plain_ms, padded_ms), both positive; got {timings!r}")
    return lambda matmul: (timings[0], timings[1])


class Compiled:
    """A function that was compiled and called. It shares no code or config with another run."""

    def __init__(self, recipe: Recipe, call: Call) -> None:
        self.recipe, self.call = recipe, call
        gpu = recipe.target.simulated_gpu
        self.compiler = Compiler(
            recipe.fn,
            recipe.target,
            recipe.config,
            recipe.timings_for,
            recipe.lock,
            recipe.compile_options,
            recipe.candidate,
            Simulation(gpu, call.start.tensors.values()) if gpu else None,
        )
        self._outcome: Outcome | None = None
        self._cost: Cost | None = None
        self._warmed_up: WarmUp | None = None
        self._global_state, self._is_closed = GlobalState(), False
        started = time.process_time()  # leaves out waiting, for the GPU or for a compiler
        try:
            self._compile()
        except BaseException:
            self.close()
            raise
        self.compile_s = time.process_time() - started

    def _compile(self) -> None:
        outcome, self._first_call = self._record_call()
        self._calls = list(self.compiler.calls)
        if not self.compiler.graphs:
            raise CompileError(
                "nothing reached Inductor: the function has no tensor operation that Dynamo "
                "traces, or compiling is switched off (TORCHDYNAMO_DISABLE, torch.compiler.disable)"
            )
        if self.has_meta:
            self._outcome = Outcome(outcome.output)
        elif self._is_lazy and not self.compiler.has_graph_breaks:
            has_side_effects = bool(self.call.start.changed())
            self.call.start.restore()
            if has_side_effects:
                self.first()
        else:
            self._keep(outcome)

    @property
    def _is_lazy(self) -> bool:
        """True if values wait until they are asked for: a CPU may take too long for the matmuls."""
        return self.target.simulated_gpu is not None or not self.target.lowers

    def _record_call(self) -> tuple[Outcome, _RecordedCall]:
        meter = self.compiler.meter

        def counted(*args: Any, **kwargs: Any) -> Any:
            with meter.in_step():
                return self.compiler.call(*args, **kwargs)

        checking = self.compiler.checking(
            values_unused=self._is_lazy and not self.compiler.has_graph_breaks
        )
        with self.on_target(), checking, meter.recording():
            outcome = self.call.make(counted)
        kept = meter.storages((outcome.results, list(outcome.gradients.values())))
        return outcome, (meter.take(), kept)

    def _warm_up(self) -> WarmUp:
        """Count the first call, and repeat the step from its start until it is warm."""
        meter, warm_up = self.compiler.meter, WarmUp()
        warm_up.add(meter.count(*self._first_call), has_compiled=True)
        calls_before = list(self.compiler.calls)
        never_warm = contextlib.suppress(RecompileLimitError)
        with self._global_state.restored(), self.call.start.rewound(), never_warm:
            self._record_call()  # which brings the state to where the first call left it
            while not warm_up.is_done:
                mark = len(meter.dynamo)
                recorded = self._record_call()[1]
                warm_up.add(meter.count(*recorded), has_compiled=len(meter.dynamo) > mark)
        # The graphs of these calls are listed only once the test's own calls reach them.
        self.compiler.calls[:] = calls_before + [0] * (len(self.compiler.calls) - len(calls_before))
        return warm_up

    def first(self) -> Outcome:
        """Return the outcome of the first call that computed values."""
        return self._outcome or self._keep(self.make(self.call))

    def _keep(self, outcome: Outcome) -> Outcome:
        """Keep the first outcome, and accumulate `.grad` as a plain call would."""
        outcome.mutated = self.call.start.changed()
        for leaf, gradient in outcome.gradients.values():
            leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad + gradient
        # A later call overwrites a mutated input that is returned, and a CUDA graph's outputs.
        overwritten = outcome.mutated or self.compiler.settings["triton.cudagraphs"]
        self._outcome = outcome.copy() if overwritten else outcome
        return self._outcome

    def make(self, call: Call, full_precision: bool = False) -> Outcome:
        """Make a call of the compiled function for a value check."""
        with self.on_target(), self.compiler.checking(full_precision):
            return call.make(self.compiler.call, full_precision)

    @contextlib.contextmanager
    def on_target(self) -> Iterator[None]:
        """Return the block in which to call the function, compiled or not."""
        simulation = self.compiler.simulation
        with self._recording_cannot_tell(), self.compiler.on_target():
            yield
        guesses = simulation.ops.guesses if simulation else ()
        self.recipe.notes.extend(
            f"{self.target.name} took {each}" for each in dict.fromkeys(guesses)
        )

    @contextlib.contextmanager
    def _recording_cannot_tell(self) -> Iterator[None]:
        try:
            yield
        except CannotTell as error:
            error.target = self.target.name
            self.cannot_tell(error.what)
            raise

    @property
    def has_meta(self) -> bool:
        """True if one of the inputs is a meta tensor."""
        return self.compiler.has_meta_inputs or any(
            tensor.is_meta for tensor in self.call.start.tensors.values()
        )

    def require_values(self) -> None:
        if self.has_meta:
            with self._recording_cannot_tell():
                raise CannotTell(NO_VALUES)

    @property
    def target(self) -> Target:
        return self.recipe.target

    @property
    def lock(self) -> GpuLock:
        return self.recipe.lock

    def cannot_tell(self, what: str) -> None:
        """Note what a check left open, so that its test is skipped unless it fails."""
        self.recipe.unanswered.append(f"{self.target.name} cannot tell {what}")

    @property
    def config(self) -> Mapping[str, Any]:
        """The Inductor settings that were asked for."""
        return self.compiler.settings.asked

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and keyword arguments of the first call."""
        return self.call.args, self.call.kwargs

    @property
    def output(self) -> Any:
        """The result of the first call."""
        self.require_values()
        return self.first().output

    @property
    def graphs(self) -> list[Graph]:
        called = (graph for graph in self.compiler.graphs if self.compiler.calls[graph.trace])
        return sorted(called, key=lambda graph: graph.phase == "backward")

    @property
    def matmuls(self) -> list[Matmul]:
        """The matmuls of every graph compiled so far: forward first, in graph order."""
        return [matmul for graph in self.graphs for matmul in graph.matmuls]

    @property
    def called_matmuls(self) -> list[Matmul]:
        """The matmuls of the first call, each with how often that ran it."""
        first = (graph for graph in self.graphs if graph.trace < len(self._calls))
        return [
            replace(m, calls=self._calls[graph.trace]) for graph in first for m in graph.matmuls
        ]

    @property
    def padded_buffers(self) -> list[PaddedBuffer]:
        if not self.target.lowers:
            raise ValueError("strides are padded while lowering, which this target leaves out")
        return [buffer for graph in self.graphs for buffer in graph.padded_buffers]

    @property
    def considered_stride_padding(self) -> bool:
        """True if Inductor padded any strides, even ones that it later laid out afresh."""
        return any(graph.considered_stride_padding for graph in self.graphs)

    @property
    def cost(self) -> Cost:
        """The cost of a warm call, forward and backward, and the recompiles of every call."""
        meter = self.compiler.meter
        if self._warmed_up is None:
            if self._is_closed:
                raise RuntimeError("this run ended with its test")
            with self._recording_cannot_tell():
                self._first_stalls = meter.dynamo.stalls()
                self._warmed_up = self._warm_up()
        is_recurrent = meter.locator.met_recurrent_layer
        step = self._warmed_up.counted(meter.dynamo.stalls(), self._first_stalls, is_recurrent)
        if self._cost is None or self._cost.counts != step.counts:
            self._cost = Cost(step, rates_on(self.target, self.recipe.baselines))
        return self._cost

    @property
    def code(self) -> Code:
        if any(graph.guessed_backend for graph in self.graphs):
            self.cannot_tell("whether ATen or a template wins autotuning")
        text = "\n".join(graph.code for graph in self.graphs)
        return Code(text, assemble=functools.partial(ptx.assemble, gpu=self.target.simulated_gpu))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call again, with the first arguments if none are given. `.grad` is left alone."""
        call = self.call
        modes = contextlib.nullcontext() if args or kwargs else call.modes()
        if not (args or kwargs):
            args, kwargs = call.args, call.kwargs
        if simulation := self.compiler.simulation:
            simulation.ops.memory.add(eager.tensors((args, kwargs)))
        with self.on_target(), self.compiler.active(), modes:
            output = self.compiler.call(*args, **kwargs)
            if call.backward:
                call.backward_pass(output)
        return output

    def close(self) -> None:
        """Release the compiled code. The `inductor` fixture does this when its test ends."""
        self.compiler.close()
        self._first_call, self._is_closed = ([], []), True
