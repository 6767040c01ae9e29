"""Predict how Inductor fits its Triton GEMM templates to a problem. Triples are (m, k, n)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .shapes import Dims

GROUP_M = 8
_SMALLEST_TILE, _SMALLEST_INT8_K = 16, 32
_ELEMENTS_PER_WARP = 256


class Config(NamedTuple):
    tile: Dims
    stages: int
    warps: int


def largest_tile(shape: Dims, int8: bool = False) -> Dims:
    """Return each dim's next power of two, or the smallest tile if that is more."""
    m, k, n = (max(1 << (size - 1).bit_length(), _SMALLEST_TILE) for size in shape)
    return m, max(k, _SMALLEST_INT8_K) if int8 else k, n


def fitted(
    configs: Iterable[Config], shape: Dims, int8: bool = False, most: int | None = None
) -> list[Config]:
    """Shrink each config's tile to the problem, drop repeats, and keep the first `most`."""
    if 0 in shape:
        return []
    cut = []
    for tile, stages, warps in configs:
        m, k, n = map(min, tile, largest_tile(shape, int8))
        cut.append(Config((m, k, n), stages, min(warps, m * n // _ELEMENTS_PER_WARP)))
    return list(dict.fromkeys(cut))[:most]


def programs(shape: Dims, tile: Dims, batch: int = 1, sms: int | None = None) -> int:
    """Count the grid's programs. A persistent template, given `sms`, has at most one per SM."""
    tiles = batch * math.ceil(shape[0] / tile[0]) * math.ceil(shape[2] / tile[2])
    return tiles if sms is None else min(tiles, sms)


def even_k(shape: Dims, tile: Dims) -> bool:
    return shape[1] % tile[1] == 0


def accumulator(dtype: str) -> str:
    return {"int8": "int32", "float64": "float64"}.get(dtype, "float32")


def allows_tf32(
    shape: Dims, torch: tuple[int, ...], setting: bool, force_same_precision: bool = False
) -> bool:
    m, k, n = shape
    if torch >= (2, 13):
        return setting and m >= 16 and min(k, n) >= 512
    return setting and (not force_same_precision or not (m % 16 or n % 16 or k % 8))
