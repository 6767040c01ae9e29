"""Compile a run again with one thing changed, and its timed decisions as they were."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ..inductor.capture.records import Dims, Timings
from ..inductor.compiler import Forced
from ..inductor.pin.backend import Pinned
from ..numerics.calls import Call
from .compiled import Compiled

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
    answers = {
        p.signature: _deciding(p.padded != ((p.shape, p.dtype) in turned), p.multiplier)
        for p in run.matmuls
        if p.timings
    }
    recipe = replace(
        run.recipe,
        config={**run.recipe.config, **(config or {})},
        stand_in=lambda site: answers.get(site.signature) or run.recipe.stand_in(site),
        candidate=run.recipe.candidate if candidate is None else candidate,
    )
    if backend:
        recipe = replace(recipe, compile_options={**recipe.compile_options, "backend": backend})
    call = run.call
    if args is not None:
        call = Call(recipe.fn, args, call.kwargs, call.backward)
    now = call.start.changed()
    gradients = [(leaf, leaf.grad) for leaf, _ in run.first().gradients.values()]
    try:
        with contextlib.closing(type(run)(recipe, call)) as other:
            yield other
    finally:
        call.start.restore(now)
        for leaf, gradient in gradients:
            leaf.grad = gradient


def other_outcomes(run: R) -> Iterator[R]:
    unstable = list(dict.fromkeys((p.shape, p.dtype) for p in run.matmuls if p.unstable))
    kinds = unstable[:_MOST_UNSTABLE_KINDS]
    for count in range(1, len(kinds) + 1):
        for turned in itertools.combinations(kinds, count):
            with variant(run, turned=turned) as other:
                yield other


def _deciding(padded: bool, multiplier: float) -> Timings:
    return (2 * multiplier if padded else multiplier / 2, 1.0)
