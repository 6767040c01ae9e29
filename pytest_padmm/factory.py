"""`strided_tensor`: the tensor factory behind the `strided` fixture."""

import itertools
from collections.abc import Sequence

import torch

from .inductor.dynamo import mark_dynamic
from .tensors import layouts, strided

_unused_seeds = itertools.count(1 << 30)


def strided_tensor(
    size: Sequence[int],
    stride: Sequence[int] | None = None,
    *,
    dtype: torch.dtype = torch.float32,
    layout: str | None = None,
    offset: int = 0,
    values: str = "normal",
    dynamic: Sequence[int] = (),
    requires_grad: bool = False,
    seed: int | None = None,
    device: torch.device | str = "cpu",
) -> torch.Tensor:
    """A tensor with the given strides or layout, whose gaps and guard bands hold poison.

    One seed gives the same logical values in every layout on one kind of device. Without
    a seed, each call takes the next of a fixed sequence.
    """
    strided.check_kind(dtype, values)
    geometry = layouts.plan(size, stride, layout, offset, dtype.itemsize)
    ndim = len(geometry.size)
    if not isinstance(dynamic, Sequence) or any(dim not in range(-ndim, ndim) for dim in dynamic):
        raise ValueError(f"dynamic must list dims of size {geometry.size}, got {dynamic!r}")
    if requires_grad and not dtype.is_floating_point:
        raise ValueError(f"requires_grad needs a floating-point dtype, got {dtype}")

    seed = next(_unused_seeds) if seed is None else seed
    tensor = strided.build(
        geometry, dtype, torch.device(device), values, seed, may_overlap=layout == "broadcast"
    )
    for dim in dynamic:
        mark_dynamic(tensor, dim % ndim)
    return tensor.requires_grad_(requires_grad)
