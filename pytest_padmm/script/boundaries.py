"""Find where one step of a script ends and the next begins."""

import collections
import sys
import traceback
import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch

from .._torch import dynamo, private
from ..compile.program import StepCalls
from ..cost.trace.meter import Meter

# An optimizer that has not stepped while another took so many steps is no part of the step.
_MOST_STEPS_OF_ONE = 16


class _StepCount:
    """The steps of one optimizer since the last boundary."""

    def __init__(self) -> None:
        self.steps, self.has_stepped = 0, False

    def hook(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """Set a constant, which needs no guard and no graph break if the update is compiled."""
        self.has_stepped = True


class OptimizerSteps:
    """A step ends when every optimizer has stepped."""

    def __init__(self) -> None:
        self.exist = False
        self._counts = weakref.WeakKeyDictionary[Any, _StepCount]()

    def watching(self) -> private.Patch:
        return private.wrap_public(torch.optim.Optimizer, "__init__", self._made)

    def _made(self, real: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        real(optimizer, *args, **kwargs)
        self.exist, self._counts[optimizer] = True, _StepCount()
        optimizer.register_step_post_hook(self._counts[optimizer].hook)

    def has_step_ended(self) -> bool:
        for count in self._counts.values():
            if count.has_stepped:
                count.steps, count.has_stepped = count.steps + 1, False
        steps = [each.steps for each in self._counts.values()]
        if not any(steps) or (not all(steps) and max(steps) < _MOST_STEPS_OF_ONE):
            return False
        for optimizer, count in list(self._counts.items()):
            if not count.steps:
                del self._counts[optimizer]
            count.steps = 0
        return True


class ModelCalls:
    """A step lasts from one call of an outermost model, or compiled function, to its next."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._starts: dict[Hashable, int] = {}  # of each one's last call, in the meter's actions
        self._steps = collections.defaultdict[Hashable, StepCalls](
            lambda: StepCalls(meter, start=0)
        )

    def ended_step(self) -> StepCalls | None:
        """Return the step that has a new call, if the action that comes next begins another."""
        found = _outermost_call()
        # The flag marks a frame as seen. A reference to it would keep its tensors alive.
        if found is None or not found[0].f_trace_lines:
            return None
        frame, callee = found
        frame.f_trace_lines = False
        actions, step = self._meter.actions, self._steps[callee]
        start, self._starts[callee] = self._starts.get(callee), len(actions)
        if start is None:
            return None
        step.add_call(actions[start:])
        return step


def _outermost_call() -> tuple[FrameType, Hashable] | None:
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))):
        if (callee := dynamo.model_called_in(frame)) is not None:
            return frame, id(callee)
    return None
