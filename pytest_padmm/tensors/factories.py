"""The tensor factories behind the `strided` fixture."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import psutil
import torch

from .._torch.dynamo import MARK_DYNAMIC
from ..rules import scaled, scalings
from ..rules.operands import dtype_name
from . import fills, fp8, guards, layouts, scales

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
    """Return a tensor with the given strides or layout, with poison in its gaps and around it.

    One seed gives the same logical values in every layout on one kind of device. Without
    a seed, each call takes the next of a fixed sequence.
    """
    _check_kind(dtype, values)
    geometry = layouts.plan(size, stride, layout, offset, dtype.itemsize)
    ndim = len(geometry.size)
    if not isinstance(dynamic, Sequence) or any(dim not in range(-ndim, ndim) for dim in dynamic):
        raise ValueError(f"dynamic must list dims of size {geometry.size}, got {dynamic!r}")
    if requires_grad and not dtype.is_floating_point:
        raise ValueError(f"requires_grad needs a floating-point dtype, got {dtype}")

    device = torch.device(device)
    _check_memory(geometry, dtype, device)
    if layout != "broadcast" and guards.overlaps(geometry):
        raise ValueError(
            f"size {geometry.size} with strides {geometry.stride} makes elements overlap; "
            "pass layout='broadcast' as well if that is intended"
        )

    seed = next(_unused_seeds) if seed is None else seed
    tensor = guards.allocate(geometry, dtype, device)
    guards.copy_into(tensor, fills.draw(geometry.size, dtype, device, values, seed))
    for dim in dynamic:
        MARK_DYNAMIC.get()(tensor, dim % ndim)
    return tensor.requires_grad_(requires_grad)


class ScaledOperands(NamedTuple):
    a: torch.Tensor
    b: torch.Tensor
    scale_a: torch.Tensor
    scale_b: torch.Tensor


def scaled_operands(
    shape: Sequence[int],
    *,
    dtype: torch.dtype | tuple[torch.dtype, torch.dtype] | None = None,
    scaling: str = "scalar",
    values: str = "normal",
    magnitude: float = 1.0,
    seed: int | None = None,
    device: torch.device | str = "cpu",
    v2: bool = False,
) -> ScaledOperands:
    """Return valid operands of an (m, k, n) scaled matmul, in poisoned memory.

    Scales are uneven on purpose, so that a swapped, dropped or misread one shows. Those of A
    lie below `magnitude` and those of B above it, and neighbours differ. With exact values
    they are powers of two. `dtype` is one fp8 type or two, by default the device's e4m3.
    With `v2`, block scales are laid out as for `F.scaled_mm`.
    """
    if len(shape) != 3:
        raise ValueError(f"shape is (m, k, n), got {tuple(shape)}")
    if scaling not in scalings.SCALINGS:
        *most, last = scalings.SCALINGS
        raise ValueError(f"scaling is {', '.join(most)} or {last}, got {scaling!r}")
    m, k, n = shape
    device, packed = torch.device(device), scaling.endswith("fp4")
    if packed and (dtype not in (None, torch.float4_e2m1fn_x2) or k % 2):
        raise ValueError(f"{scaling} packs two fp4 numbers in a byte: give no dtype, and an even k")
    dtype = dtype or fp8.native_types(device)[0]
    left, right = (dtype, dtype) if isinstance(dtype, torch.dtype) else dtype
    seed = 4 * (next(_unused_seeds) if seed is None else seed)
    narrow_dtype = scalings.NARROW_SCALES.get(scalings.SCALINGS[scaling][0])
    placed_a, placed_b = scalings.placements(scaling, m, k, n, v2)

    def scale(size: tuple[int, ...], stride: Sequence[int], lowest: int, seed: int) -> torch.Tensor:
        blockwise = scaling.startswith("blockwise")
        tensor = strided_tensor(size, stride if blockwise else None, seed=seed, device=device)
        steps = torch.arange(tensor.numel(), device=device).view(size)
        if blockwise and tensor.numel():  # neighbours differ along both dims
            steps = steps // size[1] + steps % size[1]
        powers = lowest + steps % 3
        spread = 1 if values == "exact" else 1 + tensor.sigmoid() / 2
        tensor.copy_(magnitude * spread * powers.float().exp2())
        return _guarded_copy(tensor.to(getattr(torch, narrow_dtype))) if narrow_dtype else tensor

    if packed:
        _check_kind(torch.float32, values)
        a, b = (
            scales.pack_fp4(fills.draw((rows, k), torch.float32, device, values, seed + index))
            for index, rows in enumerate((m, n))
        )
        a, b = (_guarded_copy(each.view(torch.float4_e2m1fn_x2)) for each in (a, b.t()))
    else:
        a = strided_tensor((m, k), dtype=left, values=values, seed=seed, device=device)
        b = strided_tensor((k, n), (1, k), dtype=right, values=values, seed=seed + 1, device=device)
    operands = ScaledOperands(a, b, scale(*placed_a, -4, seed + 2), scale(*placed_b, 1, seed + 3))
    # The dtypes name the platform, so that any GPU's operands can be made anywhere.
    platform = "gfx942" if dtype_name(left).endswith("fnuz") else fp8.platform(device)
    if faults := scaled.scaled_mm_violations(
        *operands, out_dtype=torch.bfloat16, platform=platform, v2=v2
    ):
        raise ValueError(f"no scaled matmul takes these operands: {'; '.join(faults)}")
    return operands


def _guarded_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Copy a tensor of one-byte elements into poisoned memory."""
    guarded = guards.allocate(layouts.Geometry.of(tensor), tensor.dtype, tensor.device)
    guarded.view(torch.uint8).copy_(tensor.view(torch.uint8))
    return guarded


def _check_kind(dtype: torch.dtype, values: str) -> None:
    supported = fills.FLOAT_DTYPES + fills.INTEGER_DTYPES
    if dtype not in supported:
        raise ValueError(
            f"dtype {dtype!r} is not supported; choose from {', '.join(map(str, supported))}"
        )
    if values not in fills.FILLS:
        raise ValueError(f"unknown values {values!r}; choose from {', '.join(fills.FILLS)}")


def _check_memory(geometry: layouts.Geometry, dtype: torch.dtype, device: torch.device) -> None:
    # The values are drawn in at least 4 bytes each, and then cast.
    to_draw = geometry.numel * (max(dtype.itemsize, 4) + dtype.itemsize)
    needed = guards.block_bytes(geometry, dtype) + to_draw
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"size {geometry.size} with strides {geometry.stride} needs {needed / 2**30:,.1f} GiB "
            f"of memory to fill, and {device} has {free / 2**30:,.1f} GiB free"
        )
