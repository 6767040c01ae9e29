"""Follow when the program makes and frees each storage on the GPU."""

import contextlib
import functools
import gc
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..._torch import private


@dataclass(eq=False)
class Storage:
    """An allocation. Its times are ticks: the number of actions that were recorded before."""

    bytes: int
    made_at: int = -1  # -1 if nothing saw it being made
    # None if the garbage collector freed it, at a time that differs from run to run.
    freed_at: float | None = math.inf
    is_weight: bool = False


class Allocations:
    """The storages that were seen. They are held weakly, so the program frees them as it would."""

    def __init__(self) -> None:
        self.tick = 0
        # True if recording began before the program did. A storage that nothing saw being made
        # then comes from another thread, as the weights that transformers loads do.
        self.is_from_start = False
        self.seen: list[Storage] = []
        self._alive: dict[int, tuple[Storage, object]] = {}  # with the weak reference, by id
        self._is_collecting = False

    def of(self, tensor: torch.Tensor, is_result: bool = False) -> Storage | None:
        """Return a tensor's storage. An op's result is new, unless it was seen before."""
        if tensor.layout != torch.strided:
            return None
        storage = self._record(tensor.untyped_storage(), is_result)
        storage.is_weight |= isinstance(tensor, torch.nn.Parameter)
        return storage

    def freed_since(self, start: int) -> list[Storage]:
        """Return the storages that were both made and freed from a tick on."""
        return [each for each in self.seen if each.made_at >= start and each.freed_at != math.inf]

    def repeat(self, storages: list[Storage], start: int) -> dict[Storage | None, Storage]:
        """Make and free twins of some storages, as if the tick `start` were now."""
        shift, twins = self.tick - start, dict[Storage | None, Storage]()
        for each in storages:
            freed_at = None if each.freed_at is None else each.freed_at + shift
            twins[each] = replace(each, made_at=each.made_at + shift, freed_at=freed_at)
        self.seen += twins.values()
        return twins

    def forget(self) -> None:
        self.seen, self._alive = [], {}

    def held(self) -> list[Storage]:
        """Return every storage so far, once those that are only garbage have been freed."""
        with self.watching():
            gc.collect()
        return self.seen

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        gc.callbacks.append(self._note_collection)
        try:
            with private.wrap_public(torch.UntypedStorage, "resize_", self._resize):
                yield
        finally:
            gc.callbacks.remove(self._note_collection)

    def _record(self, real: torch.UntypedStorage, is_new: bool) -> Storage:
        size = real.nbytes()
        size = size if isinstance(size, int) else 0
        known, _ = self._alive.get(id(real), (None, None))
        if known and known.bytes == size:
            return known
        storage = Storage(size, self.tick if is_new or known or self.is_from_start else -1)
        if known:  # it was resized, which is how FSDP frees and gathers a weight
            known.freed_at, storage.is_weight = self.tick, known.is_weight
        self._alive[id(real)] = storage, weakref.ref(real, functools.partial(self._free, id(real)))
        self.seen.append(storage)
        return storage

    def _free(self, key: int, reference: object) -> None:
        if key in self._alive:
            self._alive.pop(key)[0].freed_at = None if self._is_collecting else self.tick

    def _resize(self, real: Callable[..., Any], storage: torch.UntypedStorage, size: int) -> Any:
        result = real(storage, size)
        if id(storage) in self._alive:
            self._record(storage, is_new=True)
        return result

    def _note_collection(self, phase: str, info: object) -> None:
        self._is_collecting = phase == "start"
