"""The tensors that a call can change, and their values at one moment."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .._torch import eager
from ..tensors.guards import distinct


def inputs_of(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    """The arguments, parameters, buffers and captured tensors of a call, by name."""
    found: dict[str, torch.Tensor] = {}
    seen: dict[int, object] = {}

    def visit(name: str, tree: object) -> None:
        for path, leaf in eager.leaves(tree).items():
            if id(leaf) in seen:
                continue
            seen[id(leaf)] = leaf
            if isinstance(leaf, torch.Tensor):
                found[name + path] = leaf
            for part, value in _parts(leaf):
                visit(f"{name}{path}.{part}" if name else part, value)

    visit("args", args)
    for key, value in kwargs.items():
        visit(key, value)
    visit("", fn)
    return found


def _parts(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, torch.nn.Module):
        yield from value.named_parameters()
        yield from value.named_buffers()
    elif isinstance(value, functools.partial):
        yield from {"func": value.func, "args": value.args, **value.keywords}.items()
    elif inspect.ismethod(value):
        yield "self", value.__self__
    elif inspect.isfunction(value) and not (value.__module__ or "").startswith("torch"):
        with contextlib.suppress(ValueError):  # a closure cell that is not filled yet
            names = inspect.getclosurevars(value)
            yield from names.nonlocals.items()
            kinds = (torch.Tensor, torch.nn.Module)
            yield from ((k, v) for k, v in names.globals.items() if isinstance(v, kinds))


class Snapshot:
    """Copies of some tensors' elements. Gaps are left alone, so a write to one stays visible."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.tensors = dict(tensors)
        self._copies = {name: _elements(tensor).clone() for name, tensor in tensors.items()}

    def changed(self) -> dict[str, torch.Tensor]:
        """Copies of the tensors that differ by now."""
        return {name: _elements(self.tensors[name]).clone() for name in self._differing()}

    def value(self, name: str) -> torch.Tensor:
        return self._copies[name]

    def restore(self, but: Mapping[str, torch.Tensor] | None = None) -> None:
        """Write the copies back, or for some tensors what `changed` returned earlier."""
        values = {name: self._copies[name] for name in self._differing()} | dict(but or {})
        for name, value in values.items():
            with torch.inference_mode(self.tensors[name].is_inference()):
                _elements(self.tensors[name]).copy_(value)

    def _differing(self) -> list[str]:
        return [
            name
            for name, copy in self._copies.items()
            if not _same_bits(_elements(self.tensors[name]), copy)
        ]


def _elements(tensor: torch.Tensor) -> torch.Tensor:
    return distinct(tensor.data)


def _same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.is_floating_point():
        bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[left.dtype.itemsize]
        left, right = left.view(bits), right.view(bits)
    return torch.equal(left, right)
