"""`Run`, which the `inductor` fixture returns: a compiled function with its checks."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..values import edge_arguments
from ..values.matching import fail_on
from . import candidates, variants
from .compiled import Compiled
from .explain import search
from .explain.explanation import Explanation
from .value_check import ValueCheck


class Run(Compiled):
    error: float | None = None  # the largest that a value check saw, relative and in norm
    explains = False  # whether a failed value check ends with its explanation
    _failed: tuple[Any, ...] = ()  # the arguments of the last value check that failed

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
        options = (check_stride, reference, args, exact)
        check = ValueCheck(self, *options)
        faults = check.faults(self)
        self.error = max(self.error or 0.0, check.expected.error)
        if faults:
            self._failed = options
            explanation = f"\n{search.explain(self, check, faults)}" if self.explains else ""
            fail_on(list(faults.values()), ending=explanation)
        if self.target.simulated_gpu and any(graph.padded_buffers for graph in self.graphs):
            self.cannot_tell("values that pass through padded strides")

    def explain(self, **options: Any) -> Explanation:
        """Find a setting that fixes a failed value check, and the first module that goes wrong.

        The options are those of `assert_matches_eager`, by default of its last call that failed.
        The function is compiled again, at most ten times.
        """
        check = ValueCheck(self, **options) if options else ValueCheck(self, *self._failed)
        return search.explain(self, check, check.faults(self))

    def assert_every_candidate(
        self, reference: Callable[..., Any] | None = None, *, odd_sizes: bool = True
    ) -> int:
        """Run `assert_matches_eager` with each candidate of each matmul forced in turn.

        The arguments are copied to poisoned memory. With `odd_sizes`, all is repeated on
        arguments cut to odd sizes. Returns the number of trials.
        """
        __tracebackhide__ = True
        self.require_values()
        if not self.target.is_real_gpu:
            self.cannot_tell("what a candidate's Triton code computes")
            return 0
        check = functools.partial(Run.assert_matches_eager, reference=reference)
        accepts = functools.partial(reference or self.recipe.fn, **self.call.kwargs)
        with self.call.modes():
            arguments = edge_arguments.variants(accepts, self.call.args, odd_sizes)
            return candidates.check_run(self, check, arguments)

    def variant(self, **changes: Any) -> contextlib.AbstractContextManager["Run"]:
        """Compile the function again with some changes, which `variants.variant` lists."""
        return variants.variant(self, **changes)
