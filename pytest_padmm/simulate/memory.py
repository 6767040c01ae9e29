"""The simulated GPU's memory: which tensors are in it, and which of those have values."""

import weakref
from collections.abc import Iterable

import torch

_Storage = torch.UntypedStorage


class Memory:
    """The tensors on the simulated GPU, and the values of the small ones.

    With real inputs only, every CPU tensor stands for one on the GPU. Beside a meta tensor, the GPU
    has the meta tensors and the call's real inputs, and any other CPU tensor is the host's. A small
    result is then a meta tensor whose values are kept here.
    """

    def __init__(self, inputs: Iterable[torch.Tensor] = ()) -> None:
        self.has_meta = False
        self._inputs = weakref.WeakSet[_Storage]()
        self._values = weakref.WeakKeyDictionary[_Storage, _Storage | None]()
        self.placeholders = weakref.WeakSet[_Storage]()  # meta tensors that are not the GPU's
        self.cuda_graph_results = weakref.WeakSet[_Storage]()
        self._allocated = weakref.WeakSet[_Storage]()
        self.add(inputs)

    def add(self, inputs: Iterable[torch.Tensor]) -> None:
        for tensor in filter(_has_storage, inputs):
            self.has_meta |= tensor.is_meta
            self._inputs.add(tensor.untyped_storage())

    def is_on_gpu(self, tensor: torch.Tensor) -> bool:
        if not tensor.is_cpu:
            return tensor.is_meta and not self._is_placeholder(tensor)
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
        empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return empty.set_(held, tensor.storage_offset(), tensor.shape, tensor.stride())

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
        empty = torch.empty(0, dtype=tensor.dtype, device="meta")
        return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def lose(self, tensor: torch.Tensor) -> None:
        """Mark a tensor's values as unknown. A CPU tensor's memory stays as it is."""
        if _has_storage(tensor):
            self._values[tensor.untyped_storage()] = None


def _has_storage(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
