"""`ValueCheck`: check any compile of a function against the expected values of one call."""

from collections.abc import Callable, Sequence
from typing import Any

from ..values.calls import Call, Outcome
from ..values.matching import Expected
from .compiled import Compiled


class ValueCheck:
    """The expected values for the arguments of `Run.assert_matches_eager`."""

    def __init__(
        self,
        run: Compiled,
        check_stride: bool = False,
        reference: Callable[..., Any] | None = None,
        args: Sequence[Any] | None = None,
        exact: bool | None = None,
    ) -> None:
        run.require_values()
        self.check_stride, self.reference, self.exact = check_stride, reference, exact
        self._run, fn, call = run, run.recipe.fn, run.call
        if args is None:
            run.first()  # on a simulated GPU, the first call is computed only now
        else:
            with call.modes():
                call = Call(fn, tuple(args), call.kwargs, call.backward)
        self.call = call
        self.replayed = True  # whether the last outcome drew eager's random numbers
        self.full_precision = call.has_whole_inputs if exact is None else exact
        self.expected = Expected(
            reference or fn, call, self.full_precision, reference is not None, run.on_target
        )
        if self.expected.tape.random and not run.compiler.settings["fallback_random"]:
            raise ValueError("random ops match eager's only with fallback_random, which is off")
        if self.expected.caveat:
            run.recipe.notes.append(self.expected.caveat)

    def faults(self, compiled: Compiled) -> dict[str, str]:
        """Describe the wrong results of the first call by name, or else those of a second call."""
        has_first = self.call is compiled.call
        if has_first and (found := self.judge(compiled.first(), exact=False)):
            return found
        again = self.call.repeat(lambda: compiled.make(self.call, self.full_precision))
        found = self.judge(again, self.exact)
        if found and has_first and not self.full_precision:
            name = next(iter(found))
            found[name] = f"the first call was right, but in a second one {found[name]}"
        return found

    def judge(self, outcome: Outcome, exact: bool | None) -> dict[str, str]:
        expected = self.expected
        found = expected.faults(outcome, exact=exact, check_stride=self.check_stride)
        # Each attention kernel draws its dropout in its own way, and a simulated GPU has none.
        may_differ = expected.tape.attention_dropout or self._run.target.simulated_gpu
        self.replayed = not (found and may_differ and expected.drew_differently(outcome))
        if self.replayed:
            return found
        self._run.cannot_tell("values, since the compiled code draws other numbers than eager")
        return expected.faults(
            outcome, exact=exact, check_stride=self.check_stride, check_values=False
        )
