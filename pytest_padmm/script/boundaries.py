"""Find where one step of a script ends and the next begins."""

import collections
import sys
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from .._torch import cuda_graphs, dynamo, eager, private
from ..compile.program import RankBatch, StepCalls
from ..cost.trace.meter import Meter
from ..cost.trace.totals import Action, GraphRun

# An optimizer that has not stepped while another took so many steps is no part of the step.
MOST_STEPS_OF_ONE = 16


class _StepCount:
    """The steps of one optimizer since the last boundary."""

    def __init__(self, optimizer: object) -> None:
        self.steps, self.has_stepped = 0, False
        self.name, self.optimizer = type(optimizer).__name__, weakref.ref(optimizer)

    def hook(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """Set a constant, which needs no guard and no graph break if the update is compiled."""
        self.has_stepped = True


class OptimizerSteps:
    """A step ends when every optimizer has stepped, and always at the same one's step."""

    def __init__(self, on_made: Callable[[], None]) -> None:
        self.exist, self._on_made = False, on_made
        self._counts: list[_StepCount] = []
        self._ends_step: _StepCount | None = None

    def watching(self) -> private.Patch:
        return private.wrap_public(torch.optim.Optimizer, "__init__", self._made)

    def _made(self, real: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        real(optimizer, *args, **kwargs)
        self.exist = True
        # A second `__init__` of one optimizer drops its hooks.
        self._counts = [each for each in self._counts if each.optimizer() is not optimizer]
        self._counts.append(_StepCount(optimizer))
        optimizer.register_step_post_hook(self._counts[-1].hook)
        self._on_made()

    @property
    def awaited(self) -> list[str]:
        """The class of each optimizer that has not stepped since the last boundary."""
        return [each.name for each in self._counts if not each.steps]

    def take_stepped(self) -> list[_StepCount]:
        stepped = [each for each in self._counts if each.has_stepped]
        for each in stepped:
            each.has_stepped = False
        return stepped

    def has_step_ended(self) -> bool:
        if not (stepped := self.take_stepped()):
            return False
        for each in stepped:
            each.steps += 1
        counts = [each for each in self._counts if each.steps or each.optimizer() is not None]
        is_in_phase = self._ends_step in stepped or self._ends_step not in counts
        steps = [each.steps for each in counts]
        if not (all(steps) and is_in_phase) and max(steps) < MOST_STEPS_OF_ONE:
            return False
        self._ends_step = stepped[-1]
        self._counts = [each for each in counts if each.steps]
        for each in self._counts:
            each.steps = 0
        return True


class Captures:
    """The script's own CUDA graphs. An optimizer that steps in a capture steps at each replay."""

    def __init__(self, optimizers: OptimizerSteps, on_capture: Callable[[], None]) -> None:
        self.is_capturing = False
        self._optimizers, self._on_capture = optimizers, on_capture
        self._stepped = weakref.WeakKeyDictionary[Any, list[_StepCount]]()

    def watching(self) -> private.Patch:
        graph = torch.cuda.CUDAGraph
        return private.together(
            private.wrap_public(graph, "capture_begin", self._begin),
            private.wrap_public(graph, "capture_end", self._end),
            private.wrap_public(graph, "replay", self._replay),
        )

    def _begin(self, real: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        if not cuda_graphs.is_compiler_capturing():
            self._optimizers.take_stepped()
            self._on_capture()
            self.is_capturing = True
        real(graph, *args, **kwargs)

    def _end(self, real: Callable[..., None], graph: Any) -> None:
        real(graph)
        if self.is_capturing:
            self.is_capturing, self._stepped[graph] = False, self._optimizers.take_stepped()

    def _replay(self, real: Callable[..., None], graph: Any) -> None:
        real(graph)
        for each in self._stepped.get(graph, ()):
            each.has_stepped = True


@dataclass
class _ModelCall:
    """All that ran from one call of a model to its next."""

    actions: list[Action]
    dynamo_mark: int
    batch: RankBatch | None
    other_models: list[Hashable]


@dataclass
class _Model:
    first_action: int = 0  # of its running call
    first_call: int = 0  # the first of all models' calls after that one began
    batch: RankBatch | None = None
    last: _ModelCall | None = None
    step: StepCalls | None = None


class ModelCalls:
    """A step lasts from one call of an outermost model to its next.

    A compiled function and a CUDA graph count as models. Two such calls belong to one step only if
    the same other models ran in both, which is not so for an activation that all layers share.
    """

    def __init__(self, meter: Meter, files: set[str]) -> None:
        """`files` collects the file of each frame that runs an op."""
        self._meter, self._files = meter, files
        self._models: dict[Hashable, _Model] = {}
        self._called: list[Hashable] = []  # the models with weights, in the order of their calls
        self._actions = collections.Counter[Hashable]()
        self._batches: dict[Hashable, RankBatch] = {}
        self._with_weights = set[Hashable]()

    def note_action(self) -> object:
        """Return the model whose call the next action begins, or None."""
        if (found := self._outermost_call()) is None:
            return None
        frame, model = found
        self._actions[id(model)] += 1
        # The flag marks a frame as seen. A reference to it would keep its tensors alive.
        if not frame.f_trace_lines:
            return None
        frame.f_trace_lines = False
        if _has_weights(model):
            self._with_weights.add(id(model))
        if batch := _batch_of(frame):
            earlier = self._batches.get(id(model), RankBatch(0, batch.unit))
            self._batches[id(model)] = batch._replace(size=earlier.size + batch.size)
        return model

    def take_batch(self) -> RankBatch | None:
        """Return what the busiest model was given since the last time. Prefer one with weights."""
        actions = self._actions
        busiest = max(actions, key=lambda k: (k in self._with_weights, actions[k]), default=None)
        batch = self._batches.get(busiest)
        self._actions, self._batches = collections.Counter(), {}
        return batch

    def ended_step(self, called: object) -> StepCalls | None:
        """Add the model's last call to its step, now that another begins, and return the step."""
        actions, is_new = self._meter.actions, id(called) not in self._models
        model = self._models.setdefault(id(called), _Model())
        others = self._called[model.first_call :]
        call = _ModelCall(
            actions[model.first_action :], len(self._meter.dynamo), model.batch, others
        )
        if not isinstance(called, torch.nn.Module) or _has_weights(called):
            self._called.append(id(called))
        model.first_action, model.first_call = len(actions), len(self._called)
        model.batch = self._batches.pop(id(called), None)
        if is_new:
            return None
        last, model.last = model.last, call if any(map(_runs_kernel, call.actions)) else None
        if not (last and model.last and last.other_models == others):
            model.step = None
            return None
        if model.step is None:
            model.step = StepCalls(self._meter, start=0)
            model.step.add_call(last.actions, last.dynamo_mark)
        model.step.add_call(call.actions)
        model.step.batch = call.batch
        return model.step

    def _outermost_call(self) -> tuple[FrameType, object] | None:
        found = None
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code = frame.f_code
            self._files.add(code.co_filename)
            if code is _REPLAY:
                found = frame, frame.f_locals["graph"]
            elif (
                code.co_name in dynamo.CALLS_MODEL
                and (model := dynamo.model_called_in(frame)) is not None
            ):
                found = frame, model
            frame = frame.f_back
        return found


_REPLAY = Captures._replay.__code__


def _has_weights(model: object) -> bool:
    return isinstance(model, torch.nn.Module) and next(model.parameters(), None) is not None


def _runs_kernel(action: Action) -> bool:
    return isinstance(action.what, GraphRun) or bool(action.what.kernels)


def _batch_of(frame: FrameType) -> RankBatch | None:
    """Count a call's batch: a list of images, or else the tokens or rows of its first tensor."""
    match frame.f_locals.get("args"):
        case [list([torch.Tensor(ndim=3), *_]) as images, *_]:  # as a detection model takes them
            return RankBatch(len(images), "samples")
    arguments = (frame.f_locals.get("args"), frame.f_locals.get("kwargs"))
    first = next((each for each in eager.tensors(arguments) if each.ndim), None)
    if first is None or first.is_nested:
        return None
    if first.dtype in (torch.int32, torch.int64):
        return RankBatch(first.numel(), "tokens")
    return RankBatch(len(first), "samples")
