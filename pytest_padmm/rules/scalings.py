"""The ways to scale an fp8 or fp4 matmul, and the size and strides that each gives its scales.

A recipe says which elements of one matrix share a scale. Here B is taken as N rows of K elements,
like A. `v2` is `F.scaled_mm`, whose block scales have another layout than the older op's.
"""

import math

from .operands import Tensor, dtype_name
from .rounding import round_up

# In the order of torch's `ScalingType`.
RECIPES = ("scalar", "rowwise", "1x16", "1x32", "1x128", "128x128")
SCALINGS = {
    "scalar": ("scalar", "scalar"),
    "rowwise": ("rowwise", "rowwise"),
    "blockwise": ("1x128", "128x128"),
    "blockwise_1d": ("1x128", "1x128"),
    "blockwise_swapped": ("128x128", "1x128"),
    "mxfp8": ("1x32", "1x32"),
    "mxfp4": ("1x32", "1x32"),
    "nvfp4": ("1x16", "1x16"),
}
FP4 = "float4_e2m1fn_x2"  # two numbers in each element, along K
NARROW_SCALES = {"1x32": "float8_e8m0fnu", "1x16": "float8_e4m3fn"}
# A swizzled scale is stored in tiles of so many rows and columns.
TILE_ROWS, TILE_COLUMNS = 128, 4
_Placement = tuple[tuple[int, ...], tuple[int, ...]]


def block(recipe: str) -> tuple[int, int]:
    rows, _, columns = recipe.partition("x")
    return int(rows), int(columns)


def blocks(recipe: str, rows: int, k: int) -> tuple[int, int]:
    """Count a matrix's blocks, down and across."""
    height, width = block(recipe)
    return math.ceil(rows / height), math.ceil(k / width)


def swizzled_length(recipe: str, rows: int, k: int) -> int:
    return round_up(rows, TILE_ROWS) * round_up(blocks(recipe, rows, k)[1], TILE_COLUMNS)


def recipe_of_dtype(dtype: object) -> str | None:
    return next((each for each, name in NARROW_SCALES.items() if name == dtype_name(dtype)), None)


def terms(a: Tensor) -> int:
    """Return K in numbers, of which an fp4 element holds two."""
    return a.shape[-1] * (2 if dtype_name(a.dtype) == FP4 else 1)


def placements(scaling: str, m: int, k: int, n: int, v2: bool) -> tuple[_Placement, _Placement]:
    """Return the size and strides of the scale of A, and of B."""

    def place(recipe: str, rows: int, is_b: bool) -> _Placement:
        if recipe == "scalar":
            return (), ()
        if recipe == "rowwise":
            return ((1, rows), (rows, 1)) if is_b else ((rows, 1), (1, 1))
        if recipe in NARROW_SCALES:
            return (swizzled_length(recipe, rows, k),), (1,)
        down, across = blocks(recipe, rows, k)
        if v2 and recipe == "128x128":
            return (round_up(across, 4), down), (1, round_up(across, 4))
        size, stride = (down, across), (1, down) if recipe == "1x128" else (across, 1)
        return (size[::-1], stride[::-1]) if is_b and not v2 else (size, stride)

    left, right = SCALINGS[scaling]
    return place(left, m, False), place(right, n, True)


def scaling_of(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, v2: bool) -> str | None:
    """Return the scaling that the scales' dtypes and sizes imply, if any."""
    sizes = [tuple(scale_a.shape), tuple(scale_b.shape)]
    if math.prod(sizes[0]) == math.prod(sizes[1]) == 1:
        return "scalar"
    if recipe := recipe_of_dtype(scale_a.dtype) or recipe_of_dtype(scale_b.dtype):
        mx = "mxfp4" if dtype_name(a.dtype) == FP4 else "mxfp8"
        return "nvfp4" if recipe == "1x16" else mx
    for scaling in ("rowwise", "blockwise", "blockwise_1d", "blockwise_swapped"):
        wanted = placements(scaling, a.shape[0], a.shape[1], b.shape[1], v2)
        if sizes == [size for size, _ in wanted]:
            return scaling
    return None
