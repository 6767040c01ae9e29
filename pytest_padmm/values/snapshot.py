"""`Snapshot`: all that a call can change, at one moment, and the way back to it.

A call changes a tensor's elements, as a static cache does, or it changes what an object or a
container holds, as a growing cache does. Both are put back in place, so every object stays itself.
"""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from .._torch import eager
from ..tensors.guards import distinct
from . import objects


class Snapshot:
    """Of the arguments and of what the function captures. Gaps between elements are left alone."""

    def __init__(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self._roots = {"args": args, **kwargs, "": fn}
        self._found = dict(objects.reachable(self._roots))
        unique: dict[int, tuple[str, Any]] = {}
        for name, value in self._found.items():
            unique.setdefault(id(value), (name, value))
        self.tensors: dict[str, torch.Tensor] = {
            name: value for name, value in unique.values() if isinstance(value, torch.Tensor)
        }
        # FSDP leaves such tensors, and reading one is a segmentation fault.
        self.tensors = {name: each for name, each in self.tensors.items() if not _is_freed(each)}
        self.modules: dict[str, torch.nn.Module] = {
            name: value for name, value in unique.values() if isinstance(value, torch.nn.Module)
        }
        self._places = [place for _, value in unique.values() for place in _places(value)]
        self._contents = [place.read() for place in self._places]
        self._saved = {id(t): _Saved(t) for t in self.tensors.values() if has_values(t)}

    def value(self, name: str) -> Any:
        """What stood under a name at the start, or None."""
        value = self._found.get(name)
        saved = self._saved.get(id(value))
        return saved.copy.expand(saved.alias.shape) if saved else value

    def changed(self) -> dict[str, Any]:
        """Copies of the tensors, and the counts, that are new or differ by now."""
        changed: dict[str, Any] = {}
        listed = set()
        for name, value in objects.reachable(self._roots):
            before = self._found.get(name)
            if has_values(value) and id(value) not in listed:
                if value is not before or (name in self.tensors and self._saved[id(value)].differs):
                    changed[name] = _copy(value)
                    listed.add(id(value))
            elif type(value) is type(before) is int and value != before:
                changed[name] = value
        return changed

    def current(self) -> dict[str, Any]:
        """What stands under each name by now."""
        return dict(objects.reachable(self._roots))

    def restore(self) -> None:
        _put_back(self._places, self._contents)
        for saved in self._saved.values():
            saved.restore()

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """Go back to the start for a block, and afterwards to how things are now."""
        contents = [place.read() for place in self._places]
        tensors = [_Saved(each.tensor) if each.differs else each for each in self._saved.values()]
        self.restore()
        try:
            yield
        finally:
            _put_back(self._places, contents)
            for saved in tensors:
                saved.restore()


class _Saved:
    """One tensor's memory, and a copy of its elements."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.alias = tensor, tensor.data
        self._was_freed = _is_freed(self.alias)
        self._nbytes = (
            self.alias.untyped_storage().nbytes() if type(self.alias) is torch.Tensor else 0
        )
        self.copy = self.alias if self._was_freed else distinct(self.alias).clone()
        self._had_history = tensor.grad_fn is not None

    @property
    def _moved(self) -> bool:
        now, then = (
            (t.untyped_storage(), t.storage_offset(), t.shape, t.stride(), t.dtype)
            for t in (self.tensor, self.alias)
        )
        return type(self.alias) is torch.Tensor and now != then

    @property
    def differs(self) -> bool:
        if self._was_freed or _is_freed(self.alias):
            return self._was_freed != _is_freed(self.alias)
        return self._moved or not _same_bits(distinct(self.alias), self.copy)

    def restore(self) -> None:
        with torch.inference_mode(self.tensor.is_inference()):
            if self.tensor.grad_fn is not None and not self._had_history:
                with contextlib.suppress(RuntimeError):  # a view keeps its history
                    self.tensor.detach_()
            if self._moved:
                self.tensor.data = self.alias
            if self._was_freed != _is_freed(self.alias):
                self.alias.untyped_storage().resize_(self._nbytes)
            if self.differs:
                distinct(self.alias).copy_(self.copy)


class _Holder(NamedTuple):
    """Somewhere that objects are held: how to list them, and how to put such a list back."""

    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], object]


def _put_back(places: list[_Holder], contents: list[list[Any]]) -> None:
    for place, wanted in zip(places, contents, strict=True):
        held = place.read()
        if len(held) != len(wanted) or not all(map(operator.is_, held, wanted)):
            place.write(wanted)


def _places(value: Any) -> Iterator[_Holder]:
    if isinstance(value, (dict, collections.UserDict)):
        yield _of_mapping(value)
    elif isinstance(value, (list, set, collections.deque, collections.UserList)):
        add = value.update if isinstance(value, set) else value.extend
        yield _Holder(lambda: list(value), lambda held: (value.clear(), add(held)))
    elif isinstance(value, torch.Generator):
        yield _Holder(lambda: [value.get_state()], lambda held: value.set_state(held[0]))
    elif isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad:
        yield _of_attribute(value, "grad")
    elif objects.is_users_function(value):
        yield from (_of_attribute(cell, "cell_contents") for cell in objects.cells(value).values())
        yield from (_of_item(value.__globals__, name) for name in objects.used_globals(value))
    if objects.has_state(value):
        yield from (_of_attribute(value, name) for name in objects.slots(value))
        if hasattr(value, "__dict__"):
            yield _of_mapping(vars(value))


def _of_mapping(mapping: Any) -> _Holder:
    def write(held: list[Any]) -> None:
        mapping.clear()
        for key, value in zip(held[: len(held) // 2], held[len(held) // 2 :], strict=True):
            mapping[key] = value

    return _Holder(lambda: [*mapping.keys(), *mapping.values()], write)


def _of_item(mapping: dict[str, Any], key: str) -> _Holder:
    return _Holder(lambda: [mapping.get(key)], lambda held: mapping.update({key: held[0]}))


def _of_attribute(owner: object, name: str) -> _Holder:
    assign = setattr if isinstance(owner, torch.Tensor) else object.__setattr__  # even if frozen
    write = functools.partial(assign, owner, name)
    return _Holder(lambda: [getattr(owner, name, None)], lambda held: write(held[0]))


def has_values(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    hollow = value.is_meta or eager.is_fake(value)
    return value.layout == torch.strided and not (hollow or value.is_nested or _is_freed(value))


def _is_freed(tensor: torch.Tensor) -> bool:
    """Return whether the tensor's storage was resized, so that it no longer holds the elements."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or not tensor.numel() or eager.IS_TRANSFORMED.get()(tensor):
        return False
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in dims)
    return bool(tensor.untyped_storage().nbytes() <= last * tensor.dtype.itemsize)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return distinct(tensor.data).clone().expand(tensor.shape)


def _same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.is_floating_point():
        bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[left.dtype.itemsize]
        left, right = left.view(bits), right.view(bits)
    return torch.equal(left, right)
