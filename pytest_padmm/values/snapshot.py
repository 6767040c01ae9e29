"""`Snapshot`: save and restore everything that a call can change.

A call changes a tensor's elements, as a static cache does, or it changes what an object or a
container holds, as a growing cache does. Both are restored in place, so no object is replaced.
"""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from .._torch import eager
from ..tensors.guards import without_broadcast
from ..tensors.layouts import Geometry
from . import objects


class Snapshot:
    """The state of the arguments and of what the function captures, without tensors' gaps."""

    def __init__(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self._roots = {"args": args, **kwargs, "": fn}
        self._found = dict(objects.reachable(self._roots))
        unique: dict[int, tuple[str, Any]] = {}
        for name, value in self._found.items():
            unique.setdefault(id(value), (name, value))
        # FSDP leaves tensors whose storage is freed, and reading one is a segmentation fault.
        self.tensors: dict[str, torch.Tensor] = {
            name: value
            for name, value in unique.values()
            if isinstance(value, torch.Tensor) and not _is_freed(value)
        }
        self.modules: dict[str, torch.nn.Module] = {
            name: value for name, value in unique.values() if isinstance(value, torch.nn.Module)
        }
        self._holders = [holder for _, value in unique.values() for holder in _holders(value)]
        self._contents = [holder.read() for holder in self._holders]
        self._saved = {id(t): _SavedTensor(t) for t in self.tensors.values() if has_values(t)}

    def value(self, name: str) -> Any:
        """Return the initial value at a path, or None."""
        value = self._found.get(name)
        saved = self._saved.get(id(value))
        return saved.copy.expand(saved.alias.shape) if saved else value

    def changed(self) -> dict[str, Any]:
        """Return copies of the tensors and integers that are new or have changed, by path."""
        changed: dict[str, Any] = {}
        listed = set()
        for name, value in objects.reachable(self._roots):
            before = self._found.get(name)
            if has_values(value) and id(value) not in listed:
                if value is not before or self._was_written(name):
                    changed[name] = _copy(value)
                    listed.add(id(value))
            elif type(value) is type(before) is int and value != before:
                changed[name] = value
        return changed

    def _was_written(self, name: str) -> bool:
        if name not in self.tensors:
            return False
        saved = self._saved.get(id(self.tensors[name]))
        if saved is None:
            raise ValueError(
                f"{name} had no values before the call, so it cannot be restored: "
                "call a lazy module once before you pass it"
            )
        return saved.differs

    def current(self) -> dict[str, Any]:
        """Return the current value at each path."""
        return dict(objects.reachable(self._roots))

    def restore(self) -> None:
        _restore_holders(self._holders, self._contents)
        for saved in self._saved.values():
            saved.restore()

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """Restore the initial state for a block, and the current state after it."""
        contents = [holder.read() for holder in self._holders]
        tensors = [
            _SavedTensor(each.tensor) if each.differs else each for each in self._saved.values()
        ]
        self.restore()
        try:
            yield
        finally:
            _restore_holders(self._holders, contents)
            for saved in tensors:
                saved.restore()


class _SavedTensor:
    """A tensor's storage and layout, and a copy of its elements."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.alias = tensor, tensor.data
        self._was_freed = _is_freed(self.alias)
        self._nbytes = (
            self.alias.untyped_storage().nbytes() if type(self.alias) is torch.Tensor else 0
        )
        self.copy = self.alias if self._was_freed else without_broadcast(self.alias).clone()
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
        return self._moved or not _same_bits(without_broadcast(self.alias), self.copy)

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
                without_broadcast(self.alias).copy_(self.copy)


class _Holder(NamedTuple):
    """A container or attribute: how to list the objects in it, and how to put them back."""

    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], object]


def _restore_holders(holders: list[_Holder], contents: list[list[Any]]) -> None:
    for holder, wanted in zip(holders, contents, strict=True):
        held = holder.read()
        if len(held) != len(wanted) or not all(map(operator.is_, held, wanted)):
            holder.write(wanted)


def _holders(value: Any) -> Iterator[_Holder]:
    if isinstance(value, (dict, collections.UserDict)):
        yield _mapping_holder(value)
    elif isinstance(value, (list, set, collections.deque, collections.UserList)):
        add = value.update if isinstance(value, set) else value.extend
        yield _Holder(lambda: list(value), lambda held: (value.clear(), add(held)))
    elif isinstance(value, torch.Generator):
        yield _Holder(lambda: [value.get_state()], lambda held: value.set_state(held[0]))
    elif isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad:
        yield _attribute_holder(value, "grad")
    elif objects.is_users_function(value):
        yield from (
            _attribute_holder(cell, "cell_contents") for cell in objects.cells(value).values()
        )
        yield from (_item_holder(value.__globals__, name) for name in objects.used_globals(value))
    if objects.has_state(value):
        yield from (_attribute_holder(value, name) for name in objects.slots(value))
        if hasattr(value, "__dict__"):
            yield _mapping_holder(vars(value))


def _mapping_holder(mapping: Any) -> _Holder:
    def write(held: list[Any]) -> None:
        for key in list(mapping):  # `clear` would also drop an aligned layer's unlisted `forward`
            del mapping[key]
        for key, value in zip(held[: len(held) // 2], held[len(held) // 2 :], strict=True):
            mapping[key] = value

    return _Holder(lambda: [*mapping.keys(), *mapping.values()], write)


def _item_holder(mapping: dict[str, Any], key: str) -> _Holder:
    return _Holder(lambda: [mapping.get(key)], lambda held: mapping.update({key: held[0]}))


def _attribute_holder(owner: object, name: str) -> _Holder:
    assign = setattr if isinstance(owner, torch.Tensor) else object.__setattr__  # even if frozen
    write = functools.partial(assign, owner, name)
    return _Holder(lambda: [getattr(owner, name, None)], lambda held: write(held[0]))


def has_values(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    is_virtual = value.is_meta or eager.is_fake(value)
    return value.layout == torch.strided and not (is_virtual or value.is_nested or _is_freed(value))


def _is_freed(tensor: torch.Tensor) -> bool:
    """Return whether the tensor's storage was resized, so that it no longer holds the elements."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or not tensor.numel() or eager.IS_TRANSFORMED.get()(tensor):
        return False
    end = tensor.storage_offset() + Geometry.of(tensor).span
    return bool(tensor.untyped_storage().nbytes() < end * tensor.dtype.itemsize)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return without_broadcast(tensor.data).clone().expand(tensor.shape)


def _same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.is_floating_point():
        bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[left.dtype.itemsize]
        left, right = left.view(bits), right.view(bits)
    return torch.equal(left, right)
