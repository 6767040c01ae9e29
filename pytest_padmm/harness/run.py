"""`Run`: a compiled function, its result and what Inductor decided for it."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..codecheck.code import Code
from ..errors import CompileError
from ..inductor import ptx
from ..inductor.capture.decisions import StandIn
from ..inductor.capture.records import Dims, Graph, Matmul, PaddedBuffer, Timings
from ..inductor.compiler import Compiler, Forced
from ..inductor.pin.backend import Pinned
from ..inductor.targets import Target
from ..numerics import edge_arguments
from ..numerics.calls import Call, Outcome
from ..numerics.matching import Expected, fail_on
from ..rules.signature import FIRST_OPS
from ..timing.lock import GpuLock
from . import candidates

_MOST_UNSTABLE_KINDS = 3


@dataclass(frozen=True)
class Recipe:
    """How to compile a function."""

    fn: Callable[..., Any]
    target: Target
    lock: GpuLock
    config: Mapping[str, Any] = field(default_factory=dict)
    stand_in: StandIn = lambda site: None
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    # Told what a check left open, so that its test is skipped and not passed.
    cannot_tell: Callable[[str], None] = lambda what: None
    candidate: Forced = None


def given_timings(timings: Sequence[float] | None) -> StandIn:
    """Answer every timing with one pair, or leave the timing to Inductor."""
    if timings is None:
        return lambda site: None
    numbers = isinstance(timings, Sequence) and all(isinstance(t, (int, float)) for t in timings)
    if not numbers or len(timings) != 2 or not all(0 < time < math.inf for time in timings):
        raise ValueError(f"timings must be (plain_ms, padded_ms), both positive; got {timings!r}")
    return lambda site: (timings[0], timings[1])


class Run:
    """Compiled at once, and callable again. It shares no code or config with another run."""

    def __init__(self, recipe: Recipe, call: Call) -> None:
        self._recipe, self._call = recipe, call
        self._compiler = Compiler(
            recipe.fn,
            recipe.target,
            recipe.config,
            recipe.stand_in,
            recipe.lock,
            recipe.compile_options,
            recipe.candidate,
        )
        self._outcome: Outcome | None = None
        self.error: float | None = None  # the largest that a value check saw, relative and in norm
        started = time.process_time()  # leaves out waiting, for the GPU or for a compiler
        try:
            self._compile()
        except BaseException:
            self.close()
            raise
        self.compile_s = time.process_time() - started

    def _compile(self) -> None:
        # Without a GPU its matmuls may be too large to compute, so values wait until asked for.
        lazy = self.target.simulated_gpu is not None or not self.target.lowers
        outcome = self._make(self._call, values_unused=lazy)
        self._calls = list(self._compiler.calls)
        if not self._compiler.graphs:
            raise CompileError(
                "nothing reached Inductor: the function has no tensor operation that Dynamo "
                "traces, or compiling is switched off (TORCHDYNAMO_DISABLE, torch.compiler.disable)"
            )
        if lazy and not self._compiler.has_graph_breaks:
            self._call.start.restore()
        else:
            self._keep(outcome)

    def _first(self) -> Outcome:
        """The first call that computed."""
        return self._outcome or self._keep(self._make(self._call))

    def _keep(self, outcome: Outcome) -> Outcome:
        """The first call changes the inputs and `.grad`, as a plain call does."""
        outcome.mutated = self._call.start.changed()
        for leaf, gradient in outcome.gradients.values():
            leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad + gradient
        # A later call overwrites a mutated input that is returned, and a CUDA graph's outputs.
        overwritten = outcome.mutated or self._compiler.settings["triton.cudagraphs"]
        self._outcome = outcome.copy() if overwritten else outcome
        return self._outcome

    def _make(
        self, call: Call, full_precision: bool = False, values_unused: bool = False
    ) -> Outcome:
        with self._compiler.checking(full_precision, values_unused):
            return call.make(self._compiler.call, full_precision)

    @property
    def target(self) -> Target:
        return self._recipe.target

    @property
    def lock(self) -> GpuLock:
        return self._recipe.lock

    def cannot_tell(self, what: str) -> None:
        """Have the test skipped, unless it fails."""
        self._recipe.cannot_tell(what)

    @property
    def config(self) -> Mapping[str, Any]:
        """The Inductor settings that were asked for."""
        return self._compiler.settings.asked

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those of the first call, by position and by name."""
        return self._call.args, self._call.kwargs

    @property
    def output(self) -> Any:
        """What the first call returned."""
        return self._first().output

    @property
    def graphs(self) -> list[Graph]:
        return sorted(self._compiler.graphs, key=lambda graph: graph.phase == "backward")

    @property
    def matmuls(self) -> list[Matmul]:
        """The matmuls of every graph compiled so far: forward first, in graph order."""
        return [matmul for graph in self.graphs for matmul in graph.matmuls]

    @property
    def matmuls_per_call(self) -> list[tuple[Matmul, int]]:
        """Those of the first call, each with how often that ran it."""
        first = (graph for graph in self.graphs if graph.trace < len(self._calls))
        return [(each, self._calls[graph.trace]) for graph in first for each in graph.matmuls]

    @property
    def products(self) -> list[Matmul]:
        """Those of `matmuls` that are an mm, addmm, bmm, int_mm or scaled_mm."""
        return [each for each in self.matmuls if each.op in FIRST_OPS]

    @property
    def products_per_call(self) -> list[tuple[Matmul, int]]:
        return [(each, count) for each, count in self.matmuls_per_call if each.op in FIRST_OPS]

    @property
    def padded_buffers(self) -> list[PaddedBuffer]:
        if not self.target.lowers:
            raise ValueError("strides are padded while lowering, which this target leaves out")
        return [buffer for graph in self.graphs for buffer in graph.padded_buffers]

    @property
    def considered_stride_padding(self) -> bool:
        """Whether Inductor padded any strides, even ones that it later laid out afresh."""
        return any(graph.considered_stride_padding for graph in self.graphs)

    @property
    def code(self) -> Code:
        if any(graph.guessed_backend for graph in self.graphs):
            self.cannot_tell("whether ATen or a template wins autotuning")
        text = "\n".join(graph.code for graph in self.graphs)
        return Code(text, assemble=functools.partial(ptx.assemble, gpu=self.target.simulated_gpu))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call again, with the first arguments if none are given. `.grad` is left alone."""
        call = self._call
        modes = contextlib.nullcontext() if args or kwargs else call.modes()
        if not (args or kwargs):
            args, kwargs = call.args, call.kwargs
        with self._compiler.active(), modes:
            output = self._compiler.call(*args, **kwargs)
            if call.backward:
                call.backward_pass(output)
        return output

    def assert_matches_eager(
        self,
        check_stride: bool = False,
        reference: Callable[..., Any] | None = None,
        *,
        args: Sequence[Any] | None = None,
        exact: bool | None = None,
    ) -> None:
        """Check outputs, gradients and mutated inputs, of the first call and of a second.

        `reference` stands in for the function in eager and in float64. `args` checks a call
        with other arguments instead. With `exact` the result must be the float64 one rounded
        once, which by default is asked of sums and products of small whole numbers.
        """
        __tracebackhide__ = True
        fn, call = self._recipe.fn, self._call
        first = self._first() if args is None else None
        if args is not None:
            with call.modes():
                call = Call(fn, tuple(args), call.kwargs, call.backward)
        full_precision = call.whole if exact is None else exact
        expected = Expected(reference or fn, call, full_precision)
        if expected.tape.random and not self._compiler.settings["fallback_random"]:
            raise ValueError("random ops match eager's only with fallback_random, which is off")

        if first is not None:
            fail_on(expected.faults(first, exact=False, check_stride=check_stride))
        again = call.repeat(lambda: self._make(call, full_precision))
        faults = expected.faults(again, exact=exact, check_stride=check_stride)
        self.error = max(self.error or 0.0, expected.error)
        first_was_checked = args is None and not full_precision
        fail_on(faults, "the first call was right, but in a second one " * first_was_checked)
        if self.target.simulated_gpu and any(graph.padded_buffers for graph in self.graphs):
            self.cannot_tell("values that pass through padded strides")

    def assert_every_candidate(
        self, reference: Callable[..., Any] | None = None, *, odd_sizes: bool = True
    ) -> int:
        """`assert_matches_eager` with each candidate of each matmul forced in turn.

        The arguments are copied to poisoned memory. With `odd_sizes`, all is repeated on
        arguments cut to odd sizes. Returns the number of trials.
        """
        __tracebackhide__ = True
        if not self.target.is_real_gpu:
            self.cannot_tell("what a candidate's Triton code computes")
            return 0
        accepts = functools.partial(reference or self._recipe.fn, **self._call.kwargs)
        with self._call.modes():
            variants = edge_arguments.variants(accepts, self._call.args, odd_sizes)
            return candidates.check_run(self, reference, variants)

    def other_outcomes(self) -> Iterator["Run"]:
        """This function compiled with its unstable decisions turned around, in each combination."""
        unstable = list(dict.fromkeys((p.shape, p.dtype) for p in self.matmuls if p.unstable))
        kinds = unstable[:_MOST_UNSTABLE_KINDS]
        for count in range(1, len(kinds) + 1):
            for turned in itertools.combinations(kinds, count):
                with self.variant(turned=turned) as other:
                    yield other

    @contextlib.contextmanager
    def variant(
        self,
        *,
        args: tuple[Any, ...] | None = None,
        candidate: Forced = None,
        turned: Collection[tuple[Dims, torch.dtype]] = (),
        backend: Pinned | None = None,
    ) -> Iterator["Run"]:
        """Another compile, which leaves no trace. Timed decisions stay unless `turned`."""
        answers = {
            p.signature: _deciding(p.padded != ((p.shape, p.dtype) in turned), p.multiplier)
            for p in self.matmuls
            if p.timings
        }
        recipe = replace(
            self._recipe,
            stand_in=lambda site: answers.get(site.signature) or self._recipe.stand_in(site),
            candidate=self._recipe.candidate if candidate is None else candidate,
        )
        if backend:
            recipe = replace(recipe, compile_options={**recipe.compile_options, "backend": backend})
        call = self._call
        if args is not None:
            call = Call(recipe.fn, args, call.kwargs, call.backward)
        now = call.start.changed()
        gradients = [(leaf, leaf.grad) for leaf, _ in self._first().gradients.values()]
        try:
            with contextlib.closing(Run(recipe, call)) as other:
                yield other
        finally:
            call.start.restore(now)
            for leaf, gradient in gradients:
                leaf.grad = gradient

    def close(self) -> None:
        """Release the compiled code. The `inductor` fixture does this when its test ends."""
        self._compiler.close()


def _deciding(padded: bool, multiplier: float) -> Timings:
    return (2 * multiplier if padded else multiplier / 2, 1.0)
