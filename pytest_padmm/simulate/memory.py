"""The simulated GPU's memory: which tensors are in it, and which of those have values."""

import weakref
from collections.abc import Iterable

import torch

from . import block_masks
from .deferred import Deferred, View, plain_cpu

_Storage = torch.UntypedStorage
# These bypass the patches of `devices.py`, which look at the stack.
_is_cpu, _is_meta = (getattr(torch.Tensor, name).__get__ for name in ("is_cpu", "is_meta"))


class Memory:
    """The tensors on the simulated GPU, and the values of the small ones.

    With real inputs only, every CPU tensor stands for one on the GPU. Beside a meta tensor, the GPU
    has the meta tensors and the call's real inputs, and any other CPU tensor is the host's. A small
    result is then a meta tensor whose values are kept here. Other results may have deferred values.
    """

    def __init__(self, inputs: Iterable[torch.Tensor] = ()) -> None:
        self.has_meta = False
        self._inputs = weakref.WeakSet[_Storage]()
        self._values = weakref.WeakKeyDictionary[_Storage, _Storage | None]()
        self._deferred = weakref.WeakKeyDictionary[_Storage, Deferred]()
        self._looked_up = weakref.WeakSet[_Storage]()  # among the block masks
        self.placeholders = weakref.WeakSet[_Storage]()  # meta tensors that are not the GPU's
        self.cuda_graph_results = weakref.WeakSet[_Storage]()
        # For scores, how many earlier choices are masked out of each row.
        self.masked_choices = weakref.WeakKeyDictionary[_Storage, int]()
        self._allocated = weakref.WeakSet[_Storage]()
        self.add(inputs)

    def add(self, inputs: Iterable[torch.Tensor]) -> None:
        for tensor in filter(_has_storage, inputs):
            self.has_meta |= tensor.is_meta
            self._inputs.add(tensor.untyped_storage())

    def is_on_gpu(self, tensor: torch.Tensor) -> bool:
        if not _is_cpu(tensor):
            return _is_meta(tensor) and not self._is_placeholder(tensor)
        if self.has_meta:
            return _has_storage(tensor) and tensor.untyped_storage() in self._inputs
        # Dynamo passes a Python float to a graph as such a tensor.
        return bool(tensor.ndim) or tensor.dtype != torch.float64

    def note_allocated(self, tensors: Iterable[torch.Tensor]) -> None:
        self._allocated.update(each.untyped_storage() for each in filter(_has_storage, tensors))

    def is_from_list(self, index: torch.Tensor) -> bool:
        """Return whether no op made a meta tensor, as none does for the list in `x[[0, 2]]`."""
        storage = index.untyped_storage()
        known = (self._allocated, self._inputs, self._values)
        return index.is_meta and not any(storage in each for each in known)

    def stands_in(self, tensor: torch.Tensor) -> bool:
        """Return whether a CPU tensor stands for one on the GPU."""
        return tensor.is_cpu and self.is_on_gpu(tensor)

    def _is_placeholder(self, tensor: torch.Tensor) -> bool:
        if not self.placeholders or not _has_storage(tensor):
            return False
        return tensor.untyped_storage() in self.placeholders

    def values(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return a CPU view of the tensor's values, or None if it has none."""
        if tensor.layout != torch.strided:
            return None if tensor.is_meta else tensor
        storage = tensor.untyped_storage()
        held = self._values.get(storage, None if tensor.is_meta else storage)
        if held is None or not tensor.is_meta:
            return None if held is None else tensor
        return View.of(tensor).on(held)

    def has_values(self, tensor: torch.Tensor) -> bool:
        """Return whether a tensor has values, which may be deferred and guessed."""
        if not _has_storage(tensor):
            return not tensor.is_meta
        storage = tensor.untyped_storage()
        held = self._values.get(storage, None if tensor.is_meta else storage)
        return held is not None or storage in self._deferred

    def known_values(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return a tensor's values on the CPU, if they are real or follow from constants alone.

        Do not write to the result, and copy it if it must outlast the tensor's next change.
        """
        with plain_cpu():
            if (values := self.values(tensor)) is not None or not _has_storage(tensor):
                return values
            if block_masks.may_be_counts(tensor):
                self._count_blocks(tensor)
            deferred = self.deferred(tensor)
            return None if deferred is None or deferred.guesses else self.computed(tensor)

    def _count_blocks(self, tensor: torch.Tensor) -> None:
        if tensor.untyped_storage() not in self._looked_up:
            self._looked_up.add(tensor.untyped_storage())
            for counts, values in block_masks.counts_of_mask(tensor, self.known_values):
                self._looked_up.add(counts.untyped_storage())
                self.assume(counts, values)

    def deferred(self, tensor: torch.Tensor) -> Deferred | None:
        return self._deferred.get(tensor.untyped_storage()) if _has_storage(tensor) else None

    def defer(self, tensor: torch.Tensor, deferred: Deferred) -> None:
        self._values[tensor.untyped_storage()] = None
        self._deferred[tensor.untyped_storage()] = deferred

    def assume(
        self, tensor: torch.Tensor, values: torch.Tensor, guesses: Iterable[str] = ()
    ) -> None:
        """Give a tensor values that rest on these guesses."""
        storage = View.of(tensor).holding(values)
        self.defer(tensor, Deferred(lambda: storage, frozenset(guesses)))

    def computed(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Compute a tensor's deferred values, guessed or not. Return None if the CPU cannot."""
        if (deferred := self.deferred(tensor)) is None:
            return None
        try:
            with plain_cpu():
                return View.of(tensor).on(deferred.storage())
        except (RuntimeError, IndexError):
            self.lose(tensor)
            return None

    def keep(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        """Give a new meta tensor its values."""
        if not _has_storage(tensor):
            return
        storage = tensor.untyped_storage()
        if storage not in self._values:
            self._values[storage] = _Storage(storage.nbytes(), device="cpu")
        held = self.values(tensor)
        if held is not None:
            held.copy_(values)

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a meta tensor that shares a CPU tensor's values."""
        storage = _Storage(tensor.untyped_storage().nbytes(), device="meta")
        self._values[storage] = self._values.get(tensor.untyped_storage(), tensor.untyped_storage())
        if deferred := self.deferred(tensor):
            self._deferred[storage] = deferred
        return View.of(tensor).on(storage)

    def lose(self, tensor: torch.Tensor) -> None:
        """Mark a tensor's values as unknown. A CPU tensor's memory stays as it is."""
        if _has_storage(tensor):
            self._values[tensor.untyped_storage()] = None
            self._deferred.pop(tensor.untyped_storage(), None)


def _has_storage(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
