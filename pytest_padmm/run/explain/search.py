"""Search for a workaround for a failed value check.

The workarounds are applied cumulatively and bisected, and the one that tips the result is then
tried alone. Torch's own bisector needs a compile for each of its steps before it bisects, and ends
with a pass's number instead of a setting, so only its names for the passes are used.
"""

import bisect
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..._torch import passes
from ...compile.dynamo import Traced
from ...errors import CannotTell, CompileError
from ...values.exactness import full_precision_sums
from ..compiled import Compiled, Recipe
from ..value_check import ValueCheck
from ..variants import recipe_with, restoring_inputs
from . import modules, workarounds
from .explanation import Explanation
from .workarounds import Workaround

MOST_COMPILES = 10
# What a compile may raise when a pass that it relies on is off.
_COMPILE_FAILURES = (CompileError, CannotTell, RuntimeError, AssertionError)


def explain(run: Compiled, check: ValueCheck, faults: dict[str, str]) -> Explanation:
    if not faults:
        return Explanation(None)
    search = _Search(run, check)
    where, workaround = None, None
    with passes.listing() as names:
        reproduced = False
        if modules.can_probe(check):
            reproduced, where = search.probe()
        reproduced = reproduced or search.passes_with(Workaround("no change")) is False
    if reproduced:
        candidates = workarounds.applicable(run, names)
        workaround = search.find_setting(candidates) or search.find_backend()
    else:
        search.remarks.append("it does not recur in a second compile: no setting is to blame")
    headline = next(iter(faults.values())).partition("\n")[0]
    return Explanation(headline, workaround, where, tuple(search.remarks), search.compiles)


class _Search:
    def __init__(self, run: Compiled, check: ValueCheck) -> None:
        self._run, self._check = run, check
        self._tried: dict[str, bool | None] = {}
        self._was_replayed = check.replayed
        self.compiles = 0
        self.remarks: list[str] = []

    def probe(self) -> tuple[bool, str | None]:
        self.compiles += 1
        try:
            with restoring_inputs(self._run, self._run.call):
                fails, where = modules.first_wrong(self._recipe({}), self._check)
        except _COMPILE_FAILURES as error:
            cause = str(error).partition("\n")[0]
            self.remarks.append(f"the modules' outputs could not be read: {cause}")
            return False, None
        if not where:
            self.remarks.append(
                "the outputs and the gradients of all modules are right"
                if fails
                else "the fault vanishes when the modules' outputs are kept, so none can be named"
            )
        return fails, where

    def find_setting(self, candidates: list[Workaround]) -> Workaround | None:
        if self.compiles == 1 and workarounds.SHAPE_PADDING in candidates:  # the usual cause
            if self.passes_with(workarounds.SHAPE_PADDING):
                return workarounds.SHAPE_PADDING
            candidates = [each for each in candidates if each != workarounds.SHAPE_PADDING]

        def tipped(last: int) -> bool:
            """Return whether the workarounds up to `last` pass the check, or break the compile."""
            return self.passes_with(workarounds.combine(candidates[: last + 1])) is not False

        last = bisect.bisect_left(range(len(candidates)), True, key=tipped)
        if last == len(candidates):
            return None
        for workaround in (candidates[last], workarounds.combine(candidates[: last + 1])):
            if self.passes_with(workaround):
                return workaround
        return None

    def find_backend(self) -> Workaround | None:
        for workaround in workarounds.BACKENDS:
            if self.compiles == MOST_COMPILES:
                self.remarks.append(f"no workaround was found in {MOST_COMPILES} compiles")
                return None
            if self.passes_with(workaround):
                self.remarks.append("no Inductor setting that was tried avoids it")
                return workaround
        self.remarks.append("it also fails with backend='eager': look at the reference")
        return None

    def passes_with(self, workaround: Workaround) -> bool | None:
        """Return whether the check passes with a workaround, or None if that cannot be told."""
        if workaround.setting not in self._tried:
            self.compiles += 1
            try:
                passed = not self._faults(workaround)
                # With other random draws, the values that were wrong have not been looked at.
                unchecked = self._was_replayed and not self._check.replayed
                self._tried[workaround.setting] = None if passed and unchecked else passed
            except _COMPILE_FAILURES:
                self._tried[workaround.setting] = None
        return self._tried[workaround.setting]

    def _recipe(self, config: Mapping[str, Any]) -> Recipe:
        """Return a recipe whose unanswered checks cannot turn the failed test into a skip."""
        recipe = recipe_with(self._run, config)
        return replace(recipe, unanswered=[], notes=[])

    def _faults(self, workaround: Workaround) -> dict[str, str]:
        run, check = self._run, self._check
        if workaround.backend is None:
            with (
                restoring_inputs(run, run.call),
                contextlib.closing(Compiled(self._recipe(workaround.config), run.call)) as other,
            ):
                return check.faults(other)
        options = {
            k: v for k, v in run.recipe.compile_options.items() if k in ("dynamic", "fullgraph")
        }
        backend: Callable[..., Any] = passes.LOOK_UP_BACKEND.get()(workaround.backend)
        with (
            contextlib.closing(Traced(run.recipe.fn, backend, **options)) as traced,
            run.on_target(),
            traced.active(),
            full_precision_sums(check.full_precision),
        ):
            outcome = check.call.repeat(lambda: check.call.make(traced.call))
        return check.judge(outcome, check.exact)
