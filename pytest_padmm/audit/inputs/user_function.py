"""Load the model that `module:function` returns."""

import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..._torch import eager
from ...errors import UsageError
from ...values import objects
from . import weights
from .subject import StepCall, Subject


class UserModel(NamedTuple):
    fn: Callable[..., Any]
    inputs: Any

    @property
    def is_meta(self) -> bool:
        return any(getattr(each, "is_meta", None) is True for _, each in self._reachable())

    @property
    def modules(self) -> list[torch.nn.Module]:
        """The outermost modules that the function holds."""
        found: dict[torch.nn.Module, None] = {}
        inner: set[torch.nn.Module] = set()
        for _, each in self._reachable():
            if isinstance(each, torch.nn.Module) and each not in inner:
                found[each] = None
                inner.update(each.modules())
        return list(found)

    def _reachable(self) -> list[tuple[str, Any]]:
        return list(objects.reachable({"": self.fn, "inputs": self.inputs}))


def load_model(name: str) -> UserModel:
    result = _import_function(name)()
    if not (isinstance(result, (tuple, list)) and len(result) > 1 and callable(result[0])):
        got = type(result).__name__
        raise UsageError(f"{name} must return a model and its inputs, and returned a {got}")
    model, *inputs = result
    given = inputs[0] if len(inputs) == 1 else inputs
    return UserModel(model, dict(given) if isinstance(given, Mapping) else given)


def make_subject(name: str, model: UserModel, backward: bool, device: torch.device) -> Subject:
    """Move the model and its inputs to the device. A meta model's integer inputs keep values."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if device.type == "meta" and not tensor.is_floating_point():
            return tensor if tensor.is_meta else tensor.cpu()
        return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

    modules = model.modules
    for module in modules:
        if module is model.fn or device.type == "meta":
            module.to(device)
    given = eager.map_tensors(move, model.inputs)
    args, kwargs = ((), given) if isinstance(given, dict) else (given, {})
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    step = "training step" if backward else "forward pass"
    matrices = [each for module in modules for each in weights.matrices(module)]
    return Subject(
        name, modules, lambda: [StepCall(step, model.fn, args, kwargs, backward)], matrices
    )


def _import_function(name: str) -> Any:
    module, _, function = name.rpartition(":")
    sys.path.insert(0, str(Path(module).parent.resolve()))
    try:
        names = vars(importlib.import_module(Path(module).name.removesuffix(".py")))
    except (ImportError, ValueError) as error:
        raise UsageError(f"cannot import {module}: {error}") from None
    if not callable(names.get(function)):
        raise UsageError(f"{module} has no function {function!r}")
    return names[function]
