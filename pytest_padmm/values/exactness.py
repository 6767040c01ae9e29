"""Recognise whole-number arithmetic, which has exactly one right result."""

import contextlib
from collections.abc import Iterator

import torch

_SWITCHES = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
# Whole numbers up to here survive TF32 and float16, and a float32 sum of them is exact.
OPERAND_LIMIT = 2**10
SUM_LIMIT = 2**22


@contextlib.contextmanager
def full_precision_sums(wanted: bool = True) -> Iterator[None]:
    """Stop cuBLAS from adding up the parts of a split matmul in a half type."""
    matmul = torch.backends.cuda.matmul
    allowed = [name for name in _SWITCHES if wanted and getattr(matmul, name)]
    try:
        for name in allowed:
            setattr(matmul, name, False)
        yield
    finally:
        for name in allowed:
            setattr(matmul, name, True)


def is_whole(tensor: torch.Tensor, limit: float) -> bool:
    """Return whether every element is a whole number below the limit."""
    if not tensor.numel():
        return True
    tensor = tensor.detach()
    if tensor.dtype == torch.float4_e2m1fn_x2 or tensor.layout != torch.strided:
        return False
    if tensor.dtype.itemsize == 1:
        tensor = tensor.float()
    # The first row is enough to reject random values quickly.
    parts = (tensor[(0,) * (tensor.ndim - 1)], tensor)
    return all(not part.frac().any() and float(part.abs().max()) < limit for part in parts)


def is_unrounded(tensor: torch.Tensor) -> bool:
    """Return whether the elements are whole, and too small to have been rounded when stored."""
    if tensor.dtype == torch.float4_e2m1fn_x2:
        return False
    return is_whole(tensor, min(1 / torch.finfo(tensor.dtype).eps, OPERAND_LIMIT))
