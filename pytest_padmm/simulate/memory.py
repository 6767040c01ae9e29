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
        self.add(inputs)

    def add(self, inputs: Iterable[torch.Tensor]) -> None:
        for tensor in filter(_has_storage, inputs):
            self.has_meta |= tensor.is_meta
            self._inputs.add(tensor.untyped_storage())

    def is_on_gpu(self, tensor: torch.Tensor) -> bool:
        if not tensor.is_cpu:
            return tensor.is_meta
        if self.has_meta:
            return _has_storage(tensor) and tensor.untyped_storage() in self._inputs
        # Dynamo passes a Python float to a graph as such a tensor.
        return bool(tensor.ndim) or tensor.dtype != torch.float64

    def values(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return a CPU view of the tensor's values, or None if it has none."""
        storage = tensor.untyped_storage()
        held = self._values.get(storage, None if tensor.is_meta else storage)
        if held is None or not tensor.is_meta:
            return None if held is None else tensor
        empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return empty.set_(held, tensor.storage_offset(), tensor.shape, tensor.stride())

    def keep(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        """Give a new meta tensor its values."""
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
        self._values[tensor.untyped_storage()] = None


def _has_storage(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
