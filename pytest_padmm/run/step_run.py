"""`StepRun`, which the `gpu_step` fixture returns: a step that ran as it was written."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ..compile.gpu_rates import rates_on
from ..compile.program import WarmStep
from ..cost.price.step import Cost
from ..matmuls.records import Graph, Matmul
from .compiled import Recipe
from .run import Run


class StepRun(Run):
    """A warm step's cost and graphs. The program did its own compiling, so none can be repeated.

    `again` makes one more step, and `output` is the result of the warm one. A script has neither.
    """

    def __init__(
        self,
        recipe: Recipe,
        result: WarmStep,
        again: functools.partial[Any] | None = None,
        output: Any = None,
    ) -> None:
        self.recipe, self._result, self._again, self._output = recipe, result, again, output
        recipe.notes.extend(result.notes)

    @functools.cached_property
    def cost(self) -> Cost:
        return Cost(self._result.counted, rates_on(self.target, self.recipe.baselines))

    @property
    def graphs(self) -> list[Graph]:
        return sorted(self._result.graphs, key=lambda graph: graph.phase == "backward")

    @property
    def called_matmuls(self) -> list[Matmul]:
        return self.matmuls

    @property
    def config(self) -> Mapping[str, Any]:
        return {}

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self._again.args, self._again.keywords) if self._again else ((), {})

    @property
    def output(self) -> Any:
        self._function()
        return self._output

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Make one more step, with the same arguments if none are given."""
        again = self._function()
        return self.recipe.fn(*args, **kwargs) if args or kwargs else again()

    def close(self) -> None:
        self._again = self._output = None

    def _function(self) -> Callable[[], Any]:
        if self._again is None:
            raise TypeError("this step cannot be called, since its script or its test has ended")
        return self._again

    def _needs_inductor(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("`gpu_step` adds no compile to check: give the function to `inductor`")

    assert_matches_eager = assert_every_candidate = explain = variant = _needs_inductor
