"""Compare a result's type, size, dtype, device and strides with eager's."""

from typing import Any

import numpy
import torch


def as_tensor(value: Any) -> Any:
    """Convert floats, arrays and sparse or packed tensors to dense tensors. Keep the rest."""
    is_array = isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind in "biufc"
    if is_array or isinstance(value, (float, complex)):
        return torch.from_numpy(numpy.array(value))
    if isinstance(value, torch.Tensor) and value.dtype == torch.float4_e2m1fn_x2:
        return value.view(torch.uint8)
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        return value.to_dense()
    return value


def is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def fault(name: str, value: Any, expected: Any, check_stride: bool) -> str | None:
    got, wanted = as_tensor(value), as_tensor(expected)
    if any(
        isinstance(left, torch.Tensor) != isinstance(right, torch.Tensor)
        for left, right in ((value, expected), (got, wanted))
    ):
        return f"{name} is a {type(value).__name__}, eager's a {type(expected).__name__}"
    if not isinstance(wanted, torch.Tensor):
        return _plain_fault(name, value, expected)
    for what, own, eagers in (
        ("size", tuple(got.shape), tuple(wanted.shape)),
        ("dtype", got.dtype, wanted.dtype),
        ("device", got.device, wanted.device),
    ):
        if own != eagers:
            return f"{name} has {what} {own}, eager's has {eagers}"
    # The stride of a dim of one element addresses nothing.
    strides = zip(got.shape, got.stride(), wanted.stride(), strict=True)
    if check_stride and got.numel() and any(n > 1 and a != b for n, a, b in strides):
        return f"{name} has strides {got.stride()}, eager's has {wanted.stride()}"
    return None


def _plain_fault(name: str, value: Any, expected: Any) -> str | None:
    if value is expected or numpy.all(value == expected):
        return None
    defines_eq = any("__eq__" in vars(owner) for owner in type(expected).__mro__[:-1])
    if type(value) is type(expected) and not defines_eq:
        return f"{name} is a {type(expected).__name__}, which cannot be compared: leave it out"
    return f"{name} is {value!r}, eager's is {expected!r}"
