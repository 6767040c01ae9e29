"""`Run`, which the `inductor` fixture returns: a compiled function with its checks."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..numerics import edge_arguments
from ..numerics.calls import Call, Outcome
from ..numerics.matching import Expected, fail_on
from . import candidates, variants
from .compiled import Compiled


class Run(Compiled):
    error: float | None = None  # the largest that a value check saw, relative and in norm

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
        fn, call = self.recipe.fn, self.call
        first = self.first() if args is None else None
        if args is not None:
            with call.modes():
                call = Call(fn, tuple(args), call.kwargs, call.backward)
        full_precision = call.whole if exact is None else exact
        expected = Expected(reference or fn, call, full_precision, stands_in=reference is not None)
        if expected.tape.random and not self.compiler.settings["fallback_random"]:
            raise ValueError("random ops match eager's only with fallback_random, which is off")
        if expected.caveat:
            self.recipe.note(expected.caveat)

        judge = functools.partial(self._faults, expected, check_stride=check_stride)
        if first is not None:
            fail_on(judge(first, exact=False))
        faults = judge(call.repeat(lambda: self.make(call, full_precision)), exact=exact)
        self.error = max(self.error or 0.0, expected.error)
        first_was_checked = args is None and not full_precision
        fail_on(faults, "the first call was right, but in a second one " * first_was_checked)
        if self.target.simulated_gpu and any(graph.padded_buffers for graph in self.graphs):
            self.cannot_tell("values that pass through padded strides")

    def _faults(self, expected: Expected, outcome: Outcome, **options: Any) -> list[str]:
        faults = expected.faults(outcome, **options)
        # Each attention kernel draws its dropout in its own way, and a simulated GPU has none.
        may_differ = expected.tape.attention_dropout or self.target.simulated_gpu
        if faults and may_differ and expected.drew_otherwise(outcome):
            self.cannot_tell(
                "values, since the compiled code draws other random numbers than eager"
            )
            return expected.faults(outcome, **options, check_values=False)
        return faults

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
        check = functools.partial(Run.assert_matches_eager, reference=reference)
        accepts = functools.partial(reference or self.recipe.fn, **self.call.kwargs)
        with self.call.modes():
            arguments = edge_arguments.variants(accepts, self.call.args, odd_sizes)
            return candidates.check_run(self, check, arguments)

    def variant(self, **changes: Any) -> contextlib.AbstractContextManager["Run"]:
        """Another compile, which leaves no trace. `variants.variant` lists the changes."""
        return variants.variant(self, **changes)

    def other_outcomes(self) -> Iterator["Run"]:
        """This function compiled with its unstable decisions turned around, in each combination."""
        return variants.other_outcomes(self)
