"""Compile the model that `module:function` returns."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._torch import eager
from ..errors import UsageError
from ..harness.compiled import Recipe
from ..harness.run import Run
from ..inductor.targets import Target
from ..numerics.calls import Call
from ..timing.lock import GpuLock


def compiled(name: str, backward: bool, target: Target, lock: GpuLock) -> Run:
    made = _function(name)()
    if not (isinstance(made, (tuple, list)) and len(made) > 1 and callable(made[0])):
        got = type(made).__name__
        raise UsageError(f"{name} must return a model and its inputs, and returned a {got}")
    model, *inputs = made
    if isinstance(model, torch.nn.Module):
        model.to(target.device)
    given = inputs[0] if len(inputs) == 1 else inputs
    if isinstance(given, Mapping):
        given = dict(given)
    given = eager.map_tensors(
        lambda each: each.detach().to(target.device).requires_grad_(each.requires_grad), given
    )
    args, kwargs = ((), given) if isinstance(given, dict) else (given, {})
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    # Inductor's own random numbers, as in the compile that will follow the plan.
    recipe = Recipe(model, target, lock, {"fallback_random": False})
    with torch.set_grad_enabled(backward):
        return Run(recipe, Call(model, args, kwargs, backward))


def _function(name: str) -> Any:
    module, _, function = name.rpartition(":")
    sys.path.insert(0, str(Path(module).parent.resolve()))
    try:
        names = vars(importlib.import_module(Path(module).name.removesuffix(".py")))
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot import {module}: {error}") from None
    if not callable(names.get(function)):
        raise UsageError(f"{module} has no function {function!r}")
    return names[function]
