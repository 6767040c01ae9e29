"""Compile a run again with one thing changed, keeping its timed padding decisions."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..compile.capture.decisions import TimingsFor
from ..compile.compiler import Forced
from ..matmuls.records import Matmul, Timings
from ..production.plans.backend import Pinned
from ..values.calls import Call
from .compiled import Compiled, Recipe

R = TypeVar("R", bound=Compiled)


@contextlib.contextmanager
def variant(
    run: R,
    *,
    args: tuple[Any, ...] | None = None,
    candidate: Forced = None,
    backend: Pinned | None = None,
    config: Mapping[str, Any] | None = None,
) -> Iterator[R]:
    """Compile the run again with the same timed decisions, and leave its inputs as they were."""
    recipe = recipe_with(run, config or {})
    if candidate is not None:
        recipe = replace(recipe, candidate=candidate)
    if backend:
        recipe = replace(recipe, compile_options={**recipe.compile_options, "backend": backend})
    call = run.call
    if args is not None:
        call = Call(recipe.fn, args, call.kwargs, call.backward)
    with restoring_inputs(run, call), contextlib.closing(type(run)(recipe, call)) as other:
        yield other


def recipe_with(run: Compiled, config: Mapping[str, Any]) -> Recipe:
    """Return the run's recipe with more settings, and with its timed decisions fixed."""
    timings = [each.timings for each in run.matmuls]
    merged = {**run.recipe.config, **config}
    return replace(run.recipe, config=merged, timings_for=_replaying(run, timings))


def with_timings(run: R, timings: Sequence[Timings | None]) -> R:
    """Compile the run again with these timings for its matmuls. The caller closes the result."""
    with restoring_inputs(run, run.call):
        return type(run)(replace(run.recipe, timings_for=_replaying(run, timings)), run.call)


@contextlib.contextmanager
def restoring_inputs(run: Compiled, call: Call) -> Iterator[None]:
    """Start from the call's initial inputs. Restore the inputs and gradients afterwards."""
    gradients = [(leaf, leaf.grad) for leaf, _ in run.first().gradients.values()]
    try:
        with call.start.rewound():
            yield
    finally:
        for leaf, gradient in gradients:
            leaf.grad = gradient


def _replaying(run: Compiled, timings: Sequence[Timings | None]) -> TimingsFor:
    """Give each matmul of another compile the timings of the most similar one in this run."""
    answers: dict[Hashable, Timings] = {}
    for matmul, answer in zip(run.matmuls, timings, strict=True):
        if answer:
            for key in _keys(matmul):
                answers.setdefault(key, answer)

    def timings_for(matmul: Matmul) -> Timings | None:
        known = (answers[key] for key in _keys(matmul) if key in answers)
        return next(known, None) or run.recipe.timings_for(matmul)

    return timings_for


def _keys(matmul: Matmul) -> list[Hashable]:
    """Return lookup keys, from all that the padding pass sees down to the signature alone."""
    parts = (matmul.signature, matmul.op, matmul.operands, matmul.dynamic, matmul.free_padding)
    return [parts[:count] for count in range(len(parts), 0, -1)]
