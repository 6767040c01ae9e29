"""Walk whatever a model takes or returns: containers, modules, dataclasses, caches, closures."""

import argparse
import collections
import contextlib
import enum
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._torch import eager

Parts = list[tuple[str, Any]]
_SEQUENCES = (list, tuple, collections.deque, collections.UserList)
_NAMESPACES = (torch.nn.Module, types.SimpleNamespace, argparse.Namespace)
# Objects of these packages hold no model state, and some lead to the whole test session.
_TOOLS = {"_pytest", "pluggy", "pytest_padmm", "numpy", "sympy", "triton"}


def results(output: Any) -> dict[str, Any]:
    """Return the leaves of an output, by paths such as `[0].cache.layers[1].keys`."""
    return dict(_leaves("", output, ()))


def _leaves(path: str, value: Any, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    parts = None if isinstance(value, torch.nn.Module) else _contents(value)
    if parts is None:
        yield path, value
    elif id(value) not in above:
        for step, part in parts:
            yield from _leaves(path + step, part, (*above, id(value)))


def reachable(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield everything that the roots lead to, with its path. Enter each object once."""
    entered: dict[int, object] = {}
    waiting = list(roots.items())[::-1]
    while waiting:
        path, value = waiting.pop()
        if id(value) in entered:
            continue
        yield path.removeprefix("."), value
        parts = _captured(value) or _contents(value)
        if parts is not None:
            entered[id(value)] = value
            waiting += ((path + step, part) for step, part in reversed(parts))


def has_state(value: object) -> bool:
    """Return whether an object's attributes may be a model's, and not Python's or a tool's."""
    if isinstance(value, _NAMESPACES):
        return True
    if isinstance(value, (torch.Tensor, type, enum.Enum, types.ModuleType)):
        return False
    holds = hasattr(type(value), "__slots__") or bool(type(value).__dictoffset__)
    return holds and not _is_tool(type(value).__module__)


def slots(value: object) -> dict[str, Any]:
    """Return the attributes that an object keeps outside its `__dict__`."""
    found = {}
    for owner in type(value).__mro__:
        for name, member in vars(owner).items() if "__slots__" in vars(owner) else ():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(value)
    return found


def cells(function: types.FunctionType) -> dict[str, types.CellType]:
    """Return the closure's filled cells, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            _ = cell.cell_contents
            found[name] = cell
    return found


def used_globals(function: types.FunctionType) -> dict[str, Any]:
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    known = function.__globals__
    return {name: known[name] for code in codes for name in code.co_names if name in known}


def is_users_function(value: object) -> bool:
    if not inspect.isfunction(value):
        return False
    home = str(value.__globals__.get("__name__"))
    return home.partition(".")[0] != "torch" and not _is_tool(home)


def _is_tool(module: str) -> bool:
    package, _, rest = str(module).partition(".")
    if package == "torch":
        return not rest or rest.startswith(("_", "fx", "cuda", "backends", "autograd"))
    return package in _TOOLS or (package in sys.stdlib_module_names and package != "__main__")


def _contents(value: Any) -> Parts | None:
    """List what a container or an object holds, each with its path step. None for a leaf."""
    if isinstance(value, (dict, collections.UserDict, types.MappingProxyType)):
        return [(f"[{_key(key)}]", part) for key, part in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(f".{name}", part) for name, part in zip(value._fields, value, strict=True)]
    if isinstance(value, _SEQUENCES):
        return [(f"[{index}]", part) for index, part in enumerate(value)]
    if not has_state(value):
        return None
    held = getattr(value, "__dict__", {}) | slots(value)
    if isinstance(value, torch.nn.Module):
        held = eager.module_members(value) | held
    return [(f".{name}", part) for name, part in held.items()]


def _key(key: object) -> str:
    """Format a dict key. Tensors, which optimizers use as keys, go by id: their text changes."""
    return f"<tensor at {id(key):#x}>" if isinstance(key, torch.Tensor) else repr(key)


def _captured(value: Any) -> Parts | None:
    """List what a callable captures, or a tensor's gradient. None if there is nothing."""
    held: dict[str, Any] = {}
    if isinstance(value, torch.Tensor):
        held = {"grad": value.grad} if value.is_leaf and value.grad is not None else {}
    elif isinstance(value, functools.partial):
        held = {"func": value.func, "args": value.args, **value.keywords}
    elif inspect.ismethod(value):
        held = {"self": value.__self__}
    elif is_users_function(value):
        held = {name: cell.cell_contents for name, cell in cells(value).items()}
        for name, part in used_globals(value).items():
            # A function of another module would lead on through whole libraries.
            if not inspect.isfunction(part) or part.__globals__ is value.__globals__:
                held[name] = part
        if value.__defaults__:
            held["defaults"] = value.__defaults__
    elif inspect.isfunction(value) and hasattr(value, "__wrapped__"):  # as by `torch.no_grad()`
        return [("", value.__wrapped__)]
    return [(f".{name}", part) for name, part in held.items()] or None
