"""Fill the buffers that generated code allocates with NaN, so that an unwritten pad shows."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from .._torch import compiling, private
from ..tensors.guards import poison_byte

_ALLOCATORS = ("empty_strided", "empty_strided_cpu", "empty_strided_cuda")


class Poison:
    """A patch of the allocators of generated modules. It is brief, since compiles share them."""

    def __init__(self) -> None:
        self._modules: list[ModuleType] = []
        self._patches: contextlib.ExitStack | None = None

    def collecting(self) -> private.Patch:
        """Patch the loading of generated code, to find the modules whose allocators to wrap.

        If torch renames those allocators, no buffer is poisoned, and the test that plants an
        unwritten pad fails.
        """
        return compiling.COMPILE_TO_MODULE.wrap(self._collect)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as self._patches:
            try:
                for module in self._modules:
                    self._patch(module)
                yield
            finally:
                self._patches = None

    def _collect(self, real: Callable[..., Any], graph: Any) -> Any:
        module = real(graph)
        if isinstance(module, ModuleType) and module not in self._modules:
            self._modules.append(module)
            self._patch(module)
        return module

    def _patch(self, module: ModuleType) -> None:
        for name in _ALLOCATORS:
            if self._patches is not None and hasattr(module, name):
                poisoned = _poisoned(getattr(module, name))
                self._patches.enter_context(mock.patch.object(module, name, poisoned))


def _poisoned(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def poisoned(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensor = allocate(*args, **kwargs)
        if tensor.is_floating_point():
            tensor.untyped_storage().fill_(poison_byte(tensor.dtype))  # type: ignore[attr-defined]
        return tensor

    return poisoned
