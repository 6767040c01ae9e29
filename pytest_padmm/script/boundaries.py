"""Find where one step of a script ends and the next begins."""

import collections
import sys
import traceback
import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch

from .._torch import dynamo, eager, private
from ..compile.program import RankBatch, StepCalls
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
        self._actions = collections.Counter[Hashable]()
        self._batches: dict[Hashable, RankBatch] = {}

    def note_action(self) -> Hashable | None:
        """Return the model whose call the next action begins, if it begins one."""
        if (found := _outermost_call()) is None:
            return None
        frame, callee = found
        self._actions[callee] += 1
        # The flag marks a frame as seen. A reference to it would keep its tensors alive.
        if not frame.f_trace_lines:
            return None
        frame.f_trace_lines = False
        if batch := _batch_of(frame):
            earlier = self._batches.get(callee, RankBatch(0, batch.unit))
            self._batches[callee] = batch._replace(size=earlier.size + batch.size)
        return callee

    def take_batch(self) -> RankBatch | None:
        """Return what the busiest model was given since the last time."""
        busiest = (self._batches.get(callee) for callee, _ in self._actions.most_common(1))
        batch = next(busiest, None)
        self._actions, self._batches = collections.Counter(), {}
        return batch

    def ended_step(self, callee: Hashable) -> StepCalls | None:
        """Return the step to which the model's last call was added, now that another begins."""
        actions, step = self._meter.actions, self._steps[callee]
        start, self._starts[callee] = self._starts.get(callee), len(actions)
        step.batch = self._batches.pop(callee, None)
        if start is None:
            return None
        step.add_call(actions[start:])
        return step


def _batch_of(frame: FrameType) -> RankBatch | None:
    """Count a call's first tensor: its tokens if it holds integers, and else its rows."""
    arguments = (frame.f_locals.get("args"), frame.f_locals.get("kwargs"))
    first = next((each for each in eager.tensors(arguments) if each.ndim), None)
    if first is None or first.is_nested:
        return None
    if first.dtype in (torch.int32, torch.int64):
        return RankBatch(first.numel(), "tokens")
    return RankBatch(len(first), "samples")


def _outermost_call() -> tuple[FrameType, Hashable] | None:
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe(1)))):
        if (callee := dynamo.model_called_in(frame)) is not None:
            return frame, id(callee)
    return None
