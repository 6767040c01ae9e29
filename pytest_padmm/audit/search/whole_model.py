"""Try a plan on the whole model, and keep the entries that help there."""

import contextlib
from collections.abc import Callable, Mapping

from ...gate.schema.audits import Timed
from ...production.plans.backend import Pinned
from ...rules.plans import Treatment
from ...rules.signature import Signature
from ...run.run import Run
from ...timing.timer import Timer
from .plan_search import time_against

Choices = Mapping[Signature, Treatment]
Progress = Callable[[str], None]
_RESOLUTION = 1.0  # percent of a step
_MIN_SHARE = 0.002  # of a step: a smaller gain cannot be confirmed
_SHORTFALL = 0.2  # of a change's expected gain, past which a fallback may do better
_MAX_TRIALS = 2  # each is a compile of the model


def confirm_changes(
    run: Run,
    timer: Timer,
    current: Choices,
    changes: Choices,
    gains_us: Mapping[Signature, float],
    fallbacks: Choices,
    progress: Progress,
) -> tuple[Choices, Timed | None]:
    """Return the changes to the `current` choices that help, and the step's time with them.

    All are tried together, since matmuls share padded copies. If the step then gains less than
    `gains_us` adds up to, it is retried without each change that could explain the shortfall.
    That matmul gets its fallback, which is its best padding, or else keeps its current choice.
    """
    if not changes:
        return {}, None
    step_us = timer.measure(run).median_us
    large = [key for key in changes if gains_us[key] >= _MIN_SHARE * step_us]
    kept = {key: changes[key] for key in sorted(large, key=lambda key: -gains_us[key])}
    if not kept:
        return {}, None

    def compile_with(choices: Choices, stack: contextlib.ExitStack) -> Run:
        return stack.enter_context(run.variant(backend=Pinned({**current, **choices})))

    with contextlib.ExitStack() as held:
        progress(f"the whole model, with {len(kept)} changed")
        best = compile_with(kept, held)
        step = time_against(timer, run, best, _RESOLUTION)
        missing_us = sum(gains_us[key] for key in kept) - step.gain_us
        suspects = [
            key
            for key in kept
            if missing_us >= gains_us[key] * (_SHORTFALL if key in fallbacks else 1)
        ]
        for key in suspects[:_MAX_TRIALS]:
            others = {other: choice for other, choice in kept.items() if other != key}
            if key in fallbacks:
                progress(f"the whole model, with {key} {fallbacks[key].form}")
                others[key] = fallbacks[key]
            elif others:
                progress(f"the whole model, without the change to {key}")
            else:
                break
            with contextlib.ExitStack() as trial:
                rival = compile_with(others, trial)
                if not _helps(time_against(timer, rival, best, _RESOLUTION)):
                    held.close()
                    held.enter_context(trial.pop_all())
                    kept, best = others, rival
                    step = time_against(timer, run, best, _RESOLUTION)
    return (kept, step) if _helps(step) else ({}, None)


def _helps(timing: Timed) -> bool:
    return timing.interval[0] > 1
