"""The contract of a scaled fp8 or fp4 matmul, checked from sizes, strides and dtypes alone."""

import math
from collections.abc import Iterator

from . import scalings
from .operands import Tensor, dtype_name

MULTIPLE = 16
_OCP = ("float8_e4m3fn", "float8_e5m2")
# `gfx942` stands for AMD's gfx940 to gfx942, and `rocm` for its later GPUs.
FP8_TYPES = {"cuda": _OCP, "rocm": _OCP, "gfx942": ("float8_e4m3fnuz", "float8_e5m2fnuz")}
_HALVES = ("float16", "bfloat16")


def scaled_mm_violations(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: object = None,
    *,
    platform: str = "cuda",
    v2: bool = False,
) -> list[str]:
    """List the reasons why a GPU would refuse this scaled matmul.

    With `v2`, block scales are laid out as for `F.scaled_mm`.
    """
    if platform not in FP8_TYPES:
        raise ValueError(f"platform is one of {', '.join(FP8_TYPES)}; got {platform!r}")
    ranks = {"A": len(a.shape), "B": len(b.shape)}
    found = [f"{name} has {n} dims, not 2" for name, n in ranks.items() if n != 2]
    if found:
        return found
    (m, k), n, result = a.shape, b.shape[1], dtype_name(out_dtype or a.dtype)
    scaling = scalings.scaling_of(a, b, scale_a, scale_b, v2)
    found += _check_operands(a, b, platform, packed=scaling in ("mxfp4", "nvfp4"))
    if scaling in (None, "scalar", "rowwise"):
        found += _check_scales(a, b, scale_a, scale_b, result, platform)
        if scaling is None and len(scale_a.shape) == 2 and scale_a.shape[1] > 1:
            (left, _), (right, _) = scalings.placements("blockwise", m, k, n, v2)
            found.append(f"1x128 by 128x128 block scales would have sizes {left} and {right}")
    else:
        found += _check_block_scales(a, b, (scale_a, scale_b), scaling, result, platform, v2)
    if result not in (*_HALVES, "float32", *FP8_TYPES[platform]) and out_dtype:
        found.append(f"the result cannot be {result}")
    if scale_result is not None and not (_is_scalar(scale_result) and _is_float32(scale_result)):
        given = f"{dtype_name(scale_result.dtype)} of size {tuple(scale_result.shape)}"
        found.append(f"the result's scale is {given}, not a float32 scalar")
    if bias is not None:
        found += _check_bias(bias, n, result)
    return found


def fp8_linear_violations(tokens: int, in_features: int, out_features: int) -> list[str]:
    """List the sizes that an fp8 linear layer's forward matmul, or a gradient's, refuses."""
    sizes = {"the token count": tokens, "in_features": in_features, "out_features": out_features}
    matmuls = {  # which sizes are K and N
        "the forward matmul": ("in_features", "out_features"),
        "the input's gradient": ("out_features", "in_features"),
        "the weight's gradient": ("the token count", "in_features"),
    }
    return [
        f"{matmul}: {fault} ({name})"
        for matmul, names in matmuls.items()
        for dim, name in zip("KN", names, strict=True)
        for fault in _check_multiple(dim, sizes[name])
    ]


def _check_multiple(dim: str, size: int) -> Iterator[str]:
    if size % MULTIPLE:
        yield f"{dim} is {size}, not a multiple of {MULTIPLE}"


def _check_operands(a: Tensor, b: Tensor, platform: str, packed: bool) -> Iterator[str]:
    allowed = (scalings.FP4,) if packed else FP8_TYPES[platform]
    for name, operand, order, unit in (("A", a, "row", 1), ("B", b, "column", 0)):
        if (dtype := dtype_name(operand.dtype)) not in allowed:
            yield f"{name} is {dtype}, not {' or '.join(allowed)}"
        stride = tuple(operand.stride())
        if 0 in operand.shape:
            continue
        if stride[unit] != 1 or stride[1 - unit] < operand.shape[unit]:
            yield f"{name} has strides {stride}, and so is not {order}-major"
        elif stride[1 - unit] % MULTIPLE and not operand.shape[unit] % MULTIPLE:
            yield f"{name} has strides {stride}: its {order}s must start {MULTIPLE} bytes apart"
    if platform == "cuda" and dtype_name(a.dtype) == dtype_name(b.dtype) == "float8_e5m2":
        yield "A and B are both float8_e5m2"
    if a.shape[1] != b.shape[0]:
        yield f"A has {a.shape[1]} columns, and B has {b.shape[0]} rows"
    yield from _check_multiple("K in bytes" if packed else "K", a.shape[1])
    yield from _check_multiple("N", b.shape[1])


def _check_scales(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, result: str, platform: str
) -> Iterator[str]:
    wanted = {"A": (scale_a, (a.shape[0], 1)), "B": (scale_b, (1, b.shape[1]))}
    scalar = _is_scalar(scale_a) and _is_scalar(scale_b)
    for name, (scale, size) in wanted.items():
        if not _is_float32(scale):
            yield f"the scale of {name} is {dtype_name(scale.dtype)}, not float32"
        if not scalar and tuple(scale.shape) != size:
            found = f"the scale of {name} has size {tuple(scale.shape)}"
            yield f"{found}: unless both are scalars, it must be {size}"
        elif not scalar and not scale.is_contiguous():
            yield f"the scale of {name} is not contiguous"
    if not scalar:
        results = (*_HALVES, "float32") if platform == "cuda" else ("bfloat16",)
        if result not in results:
            yield f"with row-wise scales the result is {' or '.join(results)}, not {result}"
        if platform != "cuda" and "e4m3" not in dtype_name(b.dtype):
            yield f"with row-wise scales B is e4m3, not {dtype_name(b.dtype)}"


def _check_block_scales(
    a: Tensor,
    b: Tensor,
    scales: tuple[Tensor, Tensor],
    scaling: str,
    result: str,
    platform: str,
    v2: bool,
) -> Iterator[str]:
    recipes = scalings.SCALINGS[scaling]
    narrow = scalings.NARROW_SCALES.get(recipes[0])
    if platform != "cuda" and (platform == "gfx942" or recipes[0] != "1x32"):
        yield f"{platform} has no {scaling} scales"
    allowed = (*_HALVES, "float32") if platform == "cuda" else _HALVES
    if narrow and result not in allowed:
        yield f"with {scaling} scales the result is {' or '.join(allowed)}, not {result}"
    placements = scalings.placements(scaling, a.shape[0], scalings.terms(a), b.shape[1], v2)
    for name, scale, (size, stride) in zip("AB", scales, placements, strict=True):
        if dtype_name(scale.dtype) != (narrow or "float32"):
            yield f"the scale of {name} is {dtype_name(scale.dtype)}, not {narrow or 'float32'}"
        if not narrow:
            dims = zip(size, stride, scale.stride(), strict=True)
            if any(length > 1 and wanted != got for length, wanted, got in dims):
                yield f"the scale of {name} has strides {tuple(scale.stride())}, not {stride}"
        elif not scale.is_contiguous():
            yield f"the scale of {name} is not contiguous"
        elif platform == "cuda" and math.prod(scale.shape) != size[0]:  # ROCm's differ by release
            yield (
                f"the scale of {name} has {math.prod(scale.shape)} elements, not {size[0]}: it is "
                f"stored in whole tiles of {scalings.TILE_ROWS} by {scalings.TILE_COLUMNS}"
            )


def _check_bias(bias: Tensor, n: int, result: str) -> Iterator[str]:
    dtype, allowed = dtype_name(bias.dtype), (result,) if result in _HALVES else _HALVES
    if math.prod(bias.shape) != n:
        yield f"the bias has {math.prod(bias.shape)} elements, and N is {n}"
    if result == "float32":
        yield "a float32 result takes no bias"
    elif dtype not in allowed:
        yield f"the bias is {dtype}, not {' or '.join(allowed)}"


def _is_scalar(tensor: Tensor) -> bool:
    return math.prod(tensor.shape) == 1


def _is_float32(tensor: Tensor) -> bool:
    return dtype_name(tensor.dtype) == "float32"
