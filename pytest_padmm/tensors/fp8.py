"""The reference for a scaled fp8 matmul, and the fp8 types of each GPU."""

from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function

from ..rules.scaled import FP8_TYPES
from ..rules.scalings import SCALINGS, scaling_of
from . import scales
from .fills import FLOAT_DTYPES

_FNUZ_GPUS = ("gfx940", "gfx941", "gfx942")
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in FLOAT_DTYPES}


def platform(device: torch.device) -> str:
    """Return the name that `rules.scaled` gives to the device's platform."""
    if device.type != "cuda" or not torch.version.hip:
        return "cuda"
    architecture = torch.cuda.get_device_properties(device).gcnArchName
    return "gfx942" if architecture.startswith(_FNUZ_GPUS) else "rocm"


def native_types(device: torch.device) -> tuple[torch.dtype, torch.dtype]:
    """Return the device's e4m3 and e5m2 dtypes."""
    narrow, wide = (getattr(torch, name) for name in FP8_TYPES[platform(device)])
    return narrow, wide


def scaled_mm_reference(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    v2: bool = False,
) -> torch.Tensor:
    """Compute the scaled matmul in float64, and round it once to `out_dtype` (by default A's).

    An fp8 result is first multiplied by `scale_result`, and saturates. The scales' sizes and
    dtypes say which scaling is meant. With `v2` they are laid out as for `F.scaled_mm`.
    """
    # A float64 run must see this as one op, since the original dtypes select the scaling.
    if has_torch_function((a, b)):
        operands = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "bias": bias}
        given: dict[str, Any] = {**operands, "scale_result": scale_result, "out_dtype": out_dtype}
        return handle_torch_function(scaled_mm_reference, (a, b), **given, v2=v2)
    dtype = out_dtype or a.dtype
    left, right = scaled_matrices(a, b, scale_a, scale_b, v2)
    return apply_epilogue(left @ right, bias, scale_result, dtype).to(dtype)


def scaled_matrices(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor, v2: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return A and B in float64, with each element multiplied by its scale."""
    scaling = scaling_of(a, b, scale_a, scale_b, v2)
    if scaling is None and all(1 in scale.shape or not scale.ndim for scale in (scale_a, scale_b)):
        scaling = "rowwise"  # a scalar beside a row-wise scale has a meaning, though no kernel
    if scaling is None:
        raise ValueError(
            f"scales of sizes {tuple(scale_a.shape)} and {tuple(scale_b.shape)} fit no scaling of "
            f"matrices of sizes {tuple(a.shape)} and {tuple(b.shape)}"
        )
    left, right = SCALINGS[scaling]
    swizzled = platform(a.device) == "cuda"
    flipped = scale_b.t() if right.endswith("128") and not v2 else scale_b
    return (
        scales.apply_scale(a, scale_a, left, v2, swizzled),
        scales.apply_scale(b.t(), flipped, right, v2, swizzled).t(),
    )


def apply_epilogue(
    result: torch.Tensor,
    bias: torch.Tensor | None,
    scale_result: torch.Tensor | None,
    out_dtype: torch.dtype,
) -> torch.Tensor:
    """Add the bias to a scaled matmul's sums. Scale and clamp an fp8 result, without rounding."""
    if bias is not None:
        result = result + bias.double().reshape(-1)
    if out_dtype.itemsize == 1:
        result = result if scale_result is None else result * scale_result.double()
        result = result.clamp(-_LARGEST[out_dtype], _LARGEST[out_dtype])
    return result
