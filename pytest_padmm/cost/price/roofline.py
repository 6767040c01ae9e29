"""The time of one kernel, from its counts and the rates of its class.

    time = launch + chain + max(arithmetic, traffic) + (1 - overlap) * min(arithmetic, traffic)

Arithmetic is counted in whole tiles. `chain` is work that no other thread can share, such as a long
sum. A class that lacks a weight lacks that weight's effect.
"""

import bisect
import itertools
import math
from collections.abc import Iterator

from ..counts import CountedKernel
from .classes import CHANNEL_TILE, LEAST_CHANNELS, convolution_form, is_decoding, itemsize
from .rates import CORRECTED_SIZES, Roofline

Weights = dict[str, float]
_SMALL_TILE, _MATMUL_TILE, _ATTENTION_TILE, _HEAD_TILE = 16, 64, 128, 64
_ROW_IN_REGISTERS = 1024
_SERIAL_START = 256  # such a kernel takes about as long for any number of positions up to thousands
_CACHE_EDGE = 12  # how sharply the cache's help ends at its size


def roofline_us(kernel: CountedKernel, rates: Roofline) -> float:
    arithmetic = operations(kernel, rates.weights) / rates.tflops / 1e6
    traffic = _bytes(kernel, rates.weights) / rates.gb_per_s / 1e3
    time_us = rates.launch_us + rates.weights.get("chain", 0) * _chain_length(kernel)
    time_us += max(arithmetic, traffic) + (1 - rates.overlap) * min(arithmetic, traffic)
    if rates.corrections and kernel.kind == "matmul":
        time_us *= math.exp(sum(rates.corrections[at] * share for at, share in corners(kernel)))
    return time_us


def corners(matmul: CountedKernel) -> Iterator[tuple[int, float]]:
    """Yield the corners of the matmul's cell in the grid of corrections, each with its share."""
    batch, m, k, n = matmul.shape
    sides = map(_neighbours, (batch * m, k, n), CORRECTED_SIZES)
    for (i, a), (j, b), (last, c) in itertools.product(*sides):
        yield (i * len(CORRECTED_SIZES[1]) + j) * len(CORRECTED_SIZES[2]) + last, a * b * c


def _neighbours(size: int, powers: tuple[int, ...]) -> list[tuple[int, float]]:
    power = min(max(math.log2(max(size, 1)), powers[0]), powers[-1])
    above = max(bisect.bisect_left(powers, power), 1)
    share = (power - powers[above - 1]) / (powers[above] - powers[above - 1])
    return [(above - 1, 1 - share), (above, share)]


def whole(size: int, tile: int) -> int:
    return -(-size // tile) * tile


def operations(kernel: CountedKernel, weights: Weights) -> float:
    match kernel.kind:
        case "matmul":
            batch, m, k, n = kernel.shape
            tile = _tile(kernel)
            m += kernel.arithmetic.get("group", 0) * int(weights.get("group", 0))
            return 2.0 * batch * whole(m, tile) * (k + weights.get("start", 0)) * whole(n, tile)
        case "attention":
            return _attention_operations(kernel, weights)
        case "convolution":
            return _convolution_operations(kernel, weights)
        case "fused":
            return _fused_operations(kernel, weights)
        case "opaque" if kernel.flops:
            return kernel.flops
    terms = {"element": kernel.shape[0], **kernel.arithmetic}
    return terms["element"] + sum(n * weights.get(term, 0) for term, n in terms.items())


def _tile(matmul: CountedKernel) -> int:
    batch, m, _, n = matmul.shape
    if min(m, n) == 1 or "int8_weights" in matmul.traits:  # which works through vectors
        return 1
    if "int4_weights" in matmul.traits or (batch > 1 and max(m, n) <= 2 * _SMALL_TILE):
        return _SMALL_TILE
    return _MATMUL_TILE


def _fused_operations(kernel: CountedKernel, weights: Weights) -> float:
    if kernel.shape[1] <= _ROW_IN_REGISTERS and "short softmax" in weights:
        weights = weights | {"softmax": weights["short softmax"]}  # it need not rescale its sum
    return sum(count * weights.get(name, 1) for name, count in kernel.arithmetic.items())


def _attention_operations(kernel: CountedKernel, weights: Weights) -> float:
    batch, heads, queries, keys, size = kernel.shape
    tile = _ATTENTION_TILE if queries > _MATMUL_TILE else _MATMUL_TILE
    rows, columns = whole(queries, tile), float(whole(keys, tile))
    if "score" in kernel.arithmetic:
        masked = kernel.arithmetic["masked score"] * weights.get("masked score", 0)
        columns = (kernel.arithmetic["score"] + masked) / max(batch * heads * queries, 1)
    elif "causal" in kernel.traits:  # the tiles on the diagonal are computed in full
        columns = min(columns, (rows + tile) // 2)
    # The softmax, a bias and dropout each cost as much as a larger head would.
    more = sum(weights.get(each, 0) for each in ("softmax", *kernel.traits))
    per_score = (whole(size, _HEAD_TILE) + more) * (10 if "backward" in kernel.op else 4)
    return batch * heads * rows * (columns + weights.get("start", 0)) * per_score


def _convolution_operations(kernel: CountedKernel, weights: Weights) -> float:
    batch, inputs, outputs, groups, positions, window = kernel.shape
    factor = 1 + sum(weights.get(each, 0) for each in kernel.traits)
    if groups == inputs > 1:
        return factor * 2 * batch * outputs * positions * (window + weights.get("start", 0))
    if (form := convolution_form(kernel)) in ("serial", "long grouped"):
        chains = inputs if form == "serial" else groups
        return chains * window * (batch * positions + _SERIAL_START * weights.get("start", 0))
    each = inputs // max(groups, 1)
    each = whole(each, LEAST_CHANNELS if each < LEAST_CHANNELS else CHANNEL_TILE // 2)
    terms = window * each + weights.get("start", 0)
    return factor * 2.0 * batch * positions * terms * whole(outputs, CHANNEL_TILE)


def _chain_length(kernel: CountedKernel) -> float:
    """Return the length of the longest sum. A sum that threads share counts by its root."""
    if kernel.kind == "matmul":
        return math.sqrt(kernel.shape[2])
    if kernel.kind == "attention":
        keys = kernel.shape[3]
        return (
            math.sqrt(keys) if is_decoding(kernel) and "efficient" not in kernel.op else keys / 32
        )
    if kernel.kind == "fused":
        return math.sqrt(kernel.shape[1] - 1) if kernel.shape[1] else 0.0
    if kernel.kind != "convolution":
        return 0.0
    batch, inputs, _, groups, positions, window = kernel.shape
    sums_positions = kernel.op == "convolution_weight_gradient"
    return math.sqrt(batch * positions / 64 if sums_positions else window * inputs / groups)


def _bytes(kernel: CountedKernel, weights: Weights) -> float:
    total = sum(n * weights.get(way, 1) for way, n in kernel.traffic.items() if way != "reread")
    if reread := kernel.traffic.get("reread"):
        # A short row is still in the cache at the next pass.
        row_bytes = kernel.shape[-1] * itemsize(kernel.dtype)
        total += reread * min(1, row_bytes / weights.get("cached row bytes", 1))
        if kernel.shape[-1] > _ROW_IN_REGISTERS:
            total += reread * weights.get("cached reread", 0)
    if "result" in weights and kernel.kind == "matmul":
        batch, m, _, n = kernel.shape
        total += batch * m * n * itemsize(kernel.dtype) * (weights["result"] - 1)
    if speedup := weights.get("cached speedup"):
        in_cache = 1 / (1 + (kernel.bytes_moved / weights["cached bytes"]) ** _CACHE_EDGE)
        total *= 1 - in_cache * speedup / (1 + speedup)
    return total
