"""Search for the change that cures a failed value check.

The changes are made cumulatively and bisected, and the one that tips the result is then tried
alone. Torch's own bisector takes a compile for each of its steps before it bisects, and ends with
the number of a pass and not with a setting, so only its names for the passes are used.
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
from ..variants import no_trace, recipe_with
from . import changes, modules
from .changes import Remedy
from .explanation import Explanation

MOST_COMPILES = 10
# What a compile may raise when a pass that it relies on is off.
_BROKEN = (CompileError, CannotTell, RuntimeError, AssertionError)


def explain(run: Compiled, check: ValueCheck, faults: dict[str, str]) -> Explanation:
    if not faults:
        return Explanation(None)
    search = _Search(run, check)
    where, cure = None, None
    with passes.listing() as names:
        reproduced = False
        if modules.can_probe(check):
            reproduced, where = search.probe()
        reproduced = reproduced or search.cures(Remedy("no change")) is False
    if reproduced:
        cure = search.setting(changes.applicable(run, names)) or search.backend()
    else:
        search.remarks.append("the same compile made again does not fail so: no change is to blame")
    headline = next(iter(faults.values())).partition("\n")[0]
    return Explanation(headline, cure, where, tuple(search.remarks), search.compiles)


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
            with no_trace(self._run, self._run.call):
                fails, where = modules.first_wrong(self._recipe({}), self._check)
        except _BROKEN as error:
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

    def setting(self, candidates: list[Remedy]) -> Remedy | None:
        if self.compiles == 1 and changes.SHAPE_PADDING in candidates:  # the usual one
            if self.cures(changes.SHAPE_PADDING):
                return changes.SHAPE_PADDING
            candidates = [each for each in candidates if each != changes.SHAPE_PADDING]

        def tipped(last: int) -> bool:
            """A compile that breaks has gone too far as well."""
            return self.cures(changes.together(candidates[: last + 1])) is not False

        last = bisect.bisect_left(range(len(candidates)), True, key=tipped)
        if last == len(candidates):
            return None
        for change in (candidates[last], changes.together(candidates[: last + 1])):
            if self.cures(change):
                return change
        return None

    def backend(self) -> Remedy | None:
        for change in changes.BACKENDS:
            if self.compiles == MOST_COMPILES:
                self.remarks.append(f"no cure was found in {MOST_COMPILES} compiles")
                return None
            if self.cures(change):
                self.remarks.append("no setting of Inductor that was tried cures it")
                return change
        self.remarks.append("it fails with no compiler behind Dynamo too: look at the reference")
        return None

    def cures(self, change: Remedy) -> bool | None:
        """None if the function cannot be compiled or checked so."""
        if change.setting not in self._tried:
            self.compiles += 1
            try:
                cured = not self._faults(change)
                # With other random draws, the values that were wrong have not been looked at.
                blind = self._was_replayed and not self._check.replayed
                self._tried[change.setting] = None if cured and blind else cured
            except _BROKEN:
                self._tried[change.setting] = None
        return self._tried[change.setting]

    def _recipe(self, config: Mapping[str, Any]) -> Recipe:
        """What these compiles cannot tell must not turn the failed test into a skipped one."""
        recipe = recipe_with(self._run, config)
        return replace(recipe, unanswered=[], notes=[])

    def _faults(self, change: Remedy) -> dict[str, str]:
        run, check = self._run, self._check
        if change.backend is None:
            with (
                no_trace(run, run.call),
                contextlib.closing(Compiled(self._recipe(change.config), run.call)) as other,
            ):
                return check.faults(other)
        options = {
            k: v for k, v in run.recipe.compile_options.items() if k in ("dynamic", "fullgraph")
        }
        backend: Callable[..., Any] = passes.LOOK_UP_BACKEND.get()(change.backend)
        with (
            contextlib.closing(Traced(run.recipe.fn, backend, **options)) as traced,
            run.on_target(),
            traced.active(),
            full_precision_sums(check.full_precision),
        ):
            outcome = check.call.repeat(lambda: check.call.make(traced.call))
        return check.judge(outcome, check.exact)
