"""Multiply a matrix by its scales, whichever recipe and layout they have."""

import math

import torch

from ..rules import scalings
from ..rules.scalings import TILE_COLUMNS, TILE_ROWS

# The magnitudes of e2m1, by their three low bits. The fourth is the sign.
FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_BAND = 32


def to_float64(matrix: torch.Tensor) -> torch.Tensor:
    """Convert a matrix to float64. A byte of fp4 holds two numbers, the low half first."""
    if matrix.dtype != torch.float4_e2m1fn_x2:
        return matrix.double()
    codes = matrix.view(torch.uint8).long()
    values = [*FP4_MAGNITUDES, *(-each for each in FP4_MAGNITUDES)]
    table = torch.tensor(values, dtype=torch.float64, device=matrix.device)
    return table[torch.stack([codes % 16, codes // 16], -1).flatten(-2)]


def pack_fp4(matrix: torch.Tensor) -> torch.Tensor:
    """Round a matrix to the nearest fp4 numbers, and pack two into each byte."""
    magnitudes = matrix.new_tensor(FP4_MAGNITUDES)
    codes = (matrix.abs()[..., None] - magnitudes).abs().argmin(-1)
    codes[matrix < 0] += 8
    return (codes[:, 0::2] + 16 * codes[:, 1::2]).to(torch.uint8)


def swizzled_offsets(rows: int, columns: int, device: torch.device) -> torch.Tensor:
    """Return the offset of each block's scale. A tile interleaves its four bands of 32 rows."""
    row = torch.arange(rows, device=device)[:, None]
    column = torch.arange(columns, device=device)
    tiles_across = math.ceil(columns / TILE_COLUMNS)
    tile = row // TILE_ROWS * tiles_across + column // TILE_COLUMNS
    line = row % _BAND * (TILE_ROWS // _BAND) + row % TILE_ROWS // _BAND
    return (tile * TILE_ROWS + line) * TILE_COLUMNS + column % TILE_COLUMNS


def apply_scale(
    matrix: torch.Tensor, scale: torch.Tensor, recipe: str, v2: bool, swizzled: bool
) -> torch.Tensor:
    """Multiply a matrix whose rows run along K by its scales, in float64."""
    matrix, scale = to_float64(matrix), scale.double()
    if recipe in ("scalar", "rowwise"):
        return matrix * scale.reshape(-1, 1)
    rows, k = matrix.shape
    down, across = scalings.blocks(recipe, rows, k)
    if recipe in scalings.NARROW_SCALES:
        needed = scalings.swizzled_length(recipe, rows, k) if swizzled else down * across
        if scale.numel() < needed:
            raise ValueError(f"a {recipe} scale has {scale.numel()} elements, and needs {needed}")
        if swizzled:
            scale = scale.reshape(-1)[swizzled_offsets(down, across, scale.device)]
        scale = scale.reshape(down, -1) if down else scale
    elif v2 and recipe == "128x128":
        scale = scale.t()
    height, width = scalings.block(recipe)
    return matrix * scale.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :k]
