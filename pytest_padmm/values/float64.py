"""Run a function in float64, op by op, so that captured tensors and casts follow."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._torch import eager
from ..tensors.fp8 import scaled_mm_reference
from . import matmuls

_CASTS = (torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float)

_WITH_OUT_DTYPE = {
    form: getattr(torch, name)
    for name in ("mm", "bmm", "addmm", "baddbmm")
    for form in (getattr(torch, name), getattr(torch.ops.aten, name).dtype)
}


def widest(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    packed = dtype == torch.float4_e2m1fn_x2
    return torch.float64 if dtype.is_floating_point and not packed else dtype


class Float64(TorchFunctionMode):
    """Replaces each narrower tensor by a float64 copy, with the same strides and aliasing."""

    def __init__(self) -> None:
        super().__init__()
        # The originals are kept too, so that no id or address is used twice.
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._storages: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    @contextlib.contextmanager
    def promoting(self) -> Iterator[None]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with self:
                yield
        finally:
            torch.set_default_dtype(default)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_reference = func is scaled_mm_reference
        given = kwargs if is_reference else eager.special_matmul(func, args, kwargs)
        if given:
            return matmuls.unrounded(given, self.widen)
        if func is torch.Tensor.view and _is_cast_of_bytes(args):
            return func(*args, **kwargs)
        args, kwargs = eager.map_leaves(self._promote, (args, kwargs))
        if func in _WITH_OUT_DTYPE:
            func = _WITH_OUT_DTYPE[func]
            args = [arg for arg in args if not isinstance(arg, torch.dtype)]
            kwargs.pop("out_dtype", None)
        return (torch.Tensor.double if func in _CASTS else func)(*args, **kwargs)

    def _promote(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            # A cast to fp8 stays: it is a part of what the function means.
            return value if value.itemsize == 1 else widest(value)
        return self.widen(value)

    def widen(self, tensor: Any) -> Any:
        """Return a tensor's float64 copy, the same each time. Return other values unchanged."""
        if not isinstance(tensor, torch.Tensor) or widest(tensor.dtype) == tensor.dtype:
            return tensor
        if id(tensor) not in self._copies:
            self._copies[id(tensor)] = (tensor, self._copy(tensor))
        return self._copies[id(tensor)][1]

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if eager.IS_TRANSFORMED.get()(tensor):
            return tensor.to(widest(tensor.dtype))
        with eager.NO_TRANSFORMS.get()():  # the copy outlives the transform that first meets it
            return self._copy_plain(tensor)

    def _copy_plain(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_leaf or tensor.layout != torch.strided:
            return tensor.to(widest(tensor.dtype))
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), tensor.dtype)
        if key not in self._storages:
            length = storage.nbytes() // tensor.dtype.itemsize
            flat = tensor.detach().as_strided((length,), (1,), 0)
            self._storages[key] = flat.to(widest(tensor.dtype))
        flat = self._storages[key]
        copy = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return copy.detach().requires_grad_(tensor.requires_grad)


def _is_cast_of_bytes(args: Any) -> bool:
    return isinstance(args[-1], torch.dtype) and args[0].dtype.itemsize == args[-1].itemsize == 1
