"""Compile a run again with one thing changed, and its timed decisions as they were."""

import contextlib
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ..inductor.capture.decisions import StandIn
from ..inductor.capture.records import Dims, Matmul, Timings
from ..inductor.capture.sites import Site
from ..inductor.compiler import Forced
from ..inductor.pin.backend import Pinned
from ..numerics.calls import Call
from .compiled import Compiled, Recipe

R = TypeVar("R", bound=Compiled)
_MOST_UNSTABLE_KINDS = 3


@contextlib.contextmanager
def variant(
    run: R,
    *,
    args: tuple[Any, ...] | None = None,
    candidate: Forced = None,
    turned: Collection[tuple[Dims, torch.dtype]] = (),
    backend: Pinned | None = None,
    config: Mapping[str, Any] | None = None,
) -> Iterator[R]:
    """Another compile, which leaves no trace. Timed decisions stay unless `turned`."""
    recipe = recipe_with(run, config or {}, turned)
    if candidate is not None:
        recipe = replace(recipe, candidate=candidate)
    if backend:
        recipe = replace(recipe, compile_options={**recipe.compile_options, "backend": backend})
    call = run.call
    if args is not None:
        call = Call(recipe.fn, args, call.kwargs, call.backward)
    with no_trace(run, call), contextlib.closing(type(run)(recipe, call)) as other:
        yield other


def recipe_with(
    run: Compiled, config: Mapping[str, Any], turned: Collection[tuple[Dims, torch.dtype]] = ()
) -> Recipe:
    """The run's own, with more settings and with its timed decisions fixed."""
    timings = [
        _turned(each) if (each.shape, each.dtype) in turned else each.timings
        for each in run.matmuls
    ]
    merged = {**run.recipe.config, **config}
    return replace(run.recipe, config=merged, stand_in=_answering(run, timings))


def with_timings(run: R, timings: Sequence[Timings | None]) -> R:
    """Another compile, in which each of the run's matmuls gets these timings. Close it."""
    with no_trace(run, run.call):
        return type(run)(replace(run.recipe, stand_in=_answering(run, timings)), run.call)


@contextlib.contextmanager
def no_trace(run: Compiled, call: Call) -> Iterator[None]:
    """Start from the call's first inputs. Put them and the run's gradients back afterwards."""
    gradients = [(leaf, leaf.grad) for leaf, _ in run.first().gradients.values()]
    try:
        with call.start.rewound():
            yield
    finally:
        for leaf, gradient in gradients:
            leaf.grad = gradient


def other_outcomes(run: R) -> Iterator[R]:
    unstable = list(dict.fromkeys((p.shape, p.dtype) for p in run.matmuls if p.unstable))
    kinds = unstable[:_MOST_UNSTABLE_KINDS]
    for count in range(1, len(kinds) + 1):
        for turned in itertools.combinations(kinds, count):
            with variant(run, turned=turned) as other:
                yield other


def _turned(matmul: Matmul) -> Timings | None:
    """The plain time stays, since the pass shares it between matmuls of equal operands."""
    if matmul.timings is None:
        return None
    plain = matmul.timings[0]
    return plain, plain / matmul.multiplier * (2 if matmul.padded else 0.5)


def _answering(run: Compiled, timings: Sequence[Timings | None]) -> StandIn:
    """Answer each matmul of another compile as the one of this run that is most like it."""
    answers: dict[Hashable, Timings] = {}
    for matmul, answer in zip(run.matmuls, timings, strict=True):
        if answer:
            answers = dict.fromkeys(_keys(matmul), answer) | answers

    def stand_in(site: Site) -> Timings | None:
        known = (answers[key] for key in _keys(site) if key in answers)
        return next(known, None) or run.recipe.stand_in(site)

    return stand_in


def _keys(matmul: Matmul | Site) -> list[Hashable]:
    """From all that the pass tells two matmuls apart by, to their signature alone."""
    parts = (matmul.signature, matmul.op, matmul.operands, matmul.dynamic, matmul.free_padding)
    return [parts[:count] for count in range(len(parts), 0, -1)]
