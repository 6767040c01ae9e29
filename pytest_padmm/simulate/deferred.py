"""Values of meta tensors that are computed on the CPU only if something reads them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from .._torch import eager, simulating

Storage = torch.UntypedStorage


class View(NamedTuple):
    """A tensor's place in its storage. Unlike the tensor, it keeps no simulated memory alive."""

    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int
    storage_bytes: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "View":
        size = tensor.untyped_storage().nbytes()
        return cls(tensor.dtype, tensor.size(), tensor.stride(), int(tensor.storage_offset()), size)

    def on(self, storage: Storage) -> torch.Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=storage.device)
        return empty.set_(storage, self.offset, self.shape, self.stride)

    def holding(self, values: torch.Tensor) -> Storage:
        """Return a CPU storage in which this view has the given values."""
        if View.of(values) == self:
            return values.untyped_storage()
        storage = torch.zeros(self.storage_bytes, dtype=torch.uint8, device="cpu").untyped_storage()
        self.on(storage).copy_(values)
        return storage


class Deferred:
    """The values of one storage, with the `guesses` that they rest on.

    `depth` and `work` are the longest chain of ops that is still to run, and its elements.
    """

    def __init__(
        self,
        compute: Callable[[], Storage],
        guesses: frozenset[str] = frozenset(),
        depth: int = 0,
        work: int = 0,
        uniform: bool | None = None,
    ) -> None:
        self._compute: Callable[[], Storage] | None = compute
        self._storage: Storage | None = None
        self.guesses, self.depth, self.work = guesses, depth, work
        self.uniform = uniform  # the value of a mask that is the same everywhere

    def storage(self) -> Storage:
        """Return the values. Raise what the CPU raises for an op that it cannot run."""
        if self._compute is not None:
            self._storage = self._compute()
            self._compute, self.depth, self.work = None, 0, 0
        assert self._storage is not None
        return self._storage


@contextlib.contextmanager
def plain_cpu() -> Iterator[None]:
    """Run ops unseen by the simulation and the meter, and free of the program's modes."""
    with (
        simulating.NO_DISPATCH_MODES.get()(),
        eager.with_function_modes([]),
        simulating.NO_AUTOCAST.get()(),
        torch.no_grad(),
    ):
        yield
