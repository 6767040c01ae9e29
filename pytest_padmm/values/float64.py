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
    """Stands a float64 twin in for each narrower tensor, with its strides and its aliases."""

    def __init__(self) -> None:
        super().__init__()
        # The originals are kept too, so that no id or address is used twice.
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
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
        ours = func is scaled_mm_reference
        if given := kwargs if ours else eager.special_matmul(func, args, kwargs):
            return matmuls.unrounded(given, self.twin)
        if func is torch.Tensor.view and _is_cast_of_bytes(args):
            return func(*args, **kwargs)
        args, kwargs = eager.map_leaves(self._promote, (args, kwargs))
        if func in _WITH_OUT_DTYPE:
            func, args = _WITH_OUT_DTYPE[func], [a for a in args if not isinstance(a, torch.dtype)]
            kwargs.pop("out_dtype", None)
        return (torch.Tensor.double if func in _CASTS else func)(*args, **kwargs)

    def _promote(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            # A cast to fp8 stays: it is a part of what the function means.
            return value if value.itemsize == 1 else widest(value)
        return self.twin(value) if isinstance(value, torch.Tensor) else value

    def twin(self, tensor: torch.Tensor) -> torch.Tensor:
        if widest(tensor.dtype) == tensor.dtype:
            return tensor
        if id(tensor) not in self._twins:
            self._twins[id(tensor)] = (tensor, self._widen(tensor))
        return self._twins[id(tensor)][1]

    def _widen(self, tensor: torch.Tensor) -> torch.Tensor:
        if eager.IS_TRANSFORMED.get()(tensor):
            return tensor.to(widest(tensor.dtype))
        with eager.NO_TRANSFORMS.get()():  # its twin outlives the transform that meets it first
            return self._widen_plain(tensor)

    def _widen_plain(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_leaf or tensor.layout != torch.strided:
            return tensor.to(widest(tensor.dtype))
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), tensor.dtype)
        if key not in self._storages:
            length = storage.nbytes() // tensor.dtype.itemsize
            flat = tensor.detach().as_strided((length,), (1,), 0)
            self._storages[key] = flat.to(widest(tensor.dtype))
        twin = self._storages[key].as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )
        return twin.detach().requires_grad_(tensor.requires_grad)


def _is_cast_of_bytes(args: Any) -> bool:
    return isinstance(args[-1], torch.dtype) and args[0].dtype.itemsize == args[-1].itemsize == 1
