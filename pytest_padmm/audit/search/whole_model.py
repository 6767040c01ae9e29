"""Try a plan on the whole model, and keep the entries that help there."""

import contextlib
from collections.abc import Callable, Mapping

from ...gate.schema.audits import Timed
from ...production.plans.backend import Pinned
from ...rules.plans import Treatment
from ...rules.signature import Signature
from ...run.run import Run
from ...timing.timer import Timer
from .plan_search import timed

Choices = Mapping[Signature, Treatment]
_RESOLUTION = 1.0  # percent of a step
_LEAST_SHARE = 0.002  # of a step: a smaller gain cannot be confirmed
_SHORTFALL = 0.2  # of a promise, past which a fallback may do better
_MOST_TRIALS = 2  # each is a compile of the model


def settle(
    run: Run,
    timer: Timer,
    present: Choices,
    changes: Choices,
    gains_us: Mapping[Signature, float],
    fallbacks: Choices,
    progress: Callable[[str], None],
) -> tuple[Choices, Timed | None]:
    """The changes to make to the `present` choices, and the step's time with them.

    All are tried together, since matmuls share padded copies. Where the step then gains less than
    they promised, one whose promise may be what is missing gives way for a trial: to its
    fallback, which is its best padding, or else to the present choice.
    """
    if not changes:
        return {}, None
    step_us = timer.measure(run).median_us
    worthy = [key for key in changes if gains_us[key] >= _LEAST_SHARE * step_us]
    kept = {key: changes[key] for key in sorted(worthy, key=lambda key: -gains_us[key])}
    if not kept:
        return {}, None

    def compiled(choices: Choices, stack: contextlib.ExitStack) -> Run:
        return stack.enter_context(run.variant(backend=Pinned({**present, **choices})))

    with contextlib.ExitStack() as held:
        progress(f"the whole model, with {len(kept)} changed")
        best = compiled(kept, held)
        step = timed(timer, run, best, _RESOLUTION)
        missing_us = sum(map(gains_us.__getitem__, kept)) - step.gain_us
        doubted = [
            key
            for key in kept
            if missing_us >= gains_us[key] * (_SHORTFALL if key in fallbacks else 1)
        ]
        for key in doubted[:_MOST_TRIALS]:
            others = {other: choice for other, choice in kept.items() if other != key}
            if key in fallbacks:
                progress(f"the whole model, with {key} {fallbacks[key].form}")
                others[key] = fallbacks[key]
            elif others:
                progress(f"the whole model, without the change to {key}")
            else:
                break
            with contextlib.ExitStack() as trial:
                rival = compiled(others, trial)
                if not _helps(timed(timer, rival, best, _RESOLUTION)):
                    held.close()
                    held.enter_context(trial.pop_all())
                    kept, best = others, rival
                    step = timed(timer, run, best, _RESOLUTION)
    return (kept, step) if _helps(step) else ({}, None)


def _helps(timing: Timed) -> bool:
    return timing.interval[0] > 1
