"""Show optimizers a contiguous weight where padding has left gaps between its rows.

Fused optimizers walk a parameter's memory as one flat run. On a GPU torch's refuse a parameter with
gaps, and on the CPU they update the wrong elements without a word. So for the time of a step such
a parameter is given a contiguous copy, which is then written back. If the step raises, it keeps
the copy, and its layer runs unpadded.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import storage

# For each optimizer that is in a step: the parameters that have a copy, and where each belongs.
_lent = weakref.WeakKeyDictionary[Optimizer, list[tuple[Tensor, Tensor]]]()


@functools.cache
def watch_steps() -> None:
    """The hooks are for all optimizers, since `align` cannot know which will get the weight."""
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    return _begin(optimizer, args, kwargs) if _may_ignore_strides(optimizer) else None


def _after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if _may_ignore_strides(optimizer):
        _write_back(optimizer)


def _may_ignore_strides(optimizer: Optimizer) -> bool:
    """A compiled step follows them, unless it calls a fused kernel."""
    fused = any(group.get("fused") for group in optimizer.param_groups)
    return fused or not torch.compiler.is_compiling()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _begin(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    if not _lend(optimizer):
        return None
    if callable(kwargs.get("closure")):
        return args, {**kwargs, "closure": _in_place(optimizer, kwargs["closure"])}
    if len(args) == 2 and callable(args[1]):
        return (args[0], _in_place(optimizer, args[1])), kwargs
    return None


def _in_place(optimizer: Optimizer, closure: Callable[[], Any]) -> Callable[[], Any]:
    """A closure runs the model, which needs its weights where they belong."""

    def call() -> Any:
        _write_back(optimizer)
        loss = closure()
        _lend(optimizer)
        return loss

    return call


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _lend(optimizer: Optimizer) -> bool:
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    for parameter in parameters:
        if storage.padded_of(parameter) is not None and not parameter.is_contiguous():
            _lent.setdefault(optimizer, []).append((parameter, parameter.data))
            parameter.data = parameter.data.contiguous()
    return optimizer in _lent


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _write_back(optimizer: Optimizer) -> None:
    for parameter, home in _lent.pop(optimizer, ()):
        parameter.data = home.copy_(parameter.data)
