"""The time of one kernel, from its counts and a GPU's rates.

    time = launch + max(arithmetic, traffic) + (1 - overlap) * min(arithmetic, traffic)

Each class of kernels has its own four rates. Arithmetic is counted in whole tiles.
"""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from ...rules import policy
from ..counts import ALIGNED, SECTOR, CountedKernel, copied_elements, row_lengths
from . import collectives
from .classes import CHANNEL_TILE, LEAST_CHANNELS, classes, convolution_form
from .classes import itemsize as itemsize
from .classes import precision as precision
from .rates import Rates, Roofline

_MATMUL_TILE, _ATTENTION_TILE, _HEAD_TILE = 64, 128, 64
# Of Inductor's timing of a padded matmul, from the timings in tests/data/h100_steps.json.
_TRANSPOSING_SHARE, _TRIAL_LAUNCHES_US = 0.075, 200.0  # a share of the memory's bandwidth


def total_us(kernels: Iterable[CountedKernel], rates: Rates) -> float:
    """Sum the kernels' times. Collectives may run beside them, and are left out."""
    return sum(each.calls * time_us(each, rates) for each in kernels if each.kind != "collective")


def time_us(kernel: CountedKernel, rates: Rates) -> float:
    """Estimate one call. A matmul that awaits Inductor's timing takes the way that is predicted."""
    if kernel.kind == "collective":
        return collectives.time_us(kernel, rates.gpu)
    if memory := next((each for each in ("pinned", "pageable") if each in kernel.traits), None):
        megabytes = kernel.shape[0] * itemsize(kernel.dtype) / 1e6
        return rates.host["copy"] + megabytes * rates.host[f"{memory} megabyte"]
    if "may_be_padded" in kernel.traits and is_likely_padded(kernel, rates):
        return cheapest_us(kernel, rates)
    return _as_counted_us(kernel, rates)


def cheapest_us(matmul: CountedKernel, rates: Rates) -> float:
    """Estimate a misaligned matmul as the cheaper of padded and unpadded."""
    padded_us = _as_counted_us(_padded(matmul), rates) + padding_us(matmul, rates)
    return min(_as_counted_us(matmul, rates), padded_us)


def is_likely_padded(matmul: CountedKernel, rates: Rates) -> bool:
    """Predict whether Inductor's timing pads a matmul.

    That timing pads with eager ops, which are slow to launch and slow to copy a transposed operand.
    So it often declines padding that would have paid.
    """
    (batch, m, k, n), size = matmul.shape, itemsize(matmul.dtype)
    misalignment = [each * size % ALIGNED for each in (m, k, n)]
    copied = zip(copied_elements((m, k, n), misalignment), matmul.layout, strict=True)
    transposed_bytes = batch * size * sum(elements for elements, order in copied if order == "t")
    bytes_per_us = 1e3 * _TRANSPOSING_SHARE * rates.rooflines["matmul half"].gb_per_s
    padded_us = _as_counted_us(aligned(matmul), rates) + transposed_bytes / bytes_per_us
    # It times the operands before their strides are padded.
    alignment = tuple(math.gcd(each * size, SECTOR) for each in row_lengths(matmul.layout, m, k, n))
    plain_us = _as_counted_us(replace(matmul, alignment=alignment), rates)
    return plain_us > policy.DEFAULT_MULTIPLIER * max(padded_us, _TRIAL_LAUNCHES_US)


def _as_counted_us(kernel: CountedKernel, rates: Rates) -> float:
    name = next((each for each in classes(kernel) if each in rates.rooflines), "matmul half")
    return roofline_us(kernel, rates.rooflines[name])


def aligned(matmul: CountedKernel) -> CountedKernel:
    """Return the matmul as it would be with aligned rows."""
    alignment = (SECTOR,) * len(matmul.alignment)
    return replace(matmul, alignment=alignment, odd_size=0, pad_bytes=0, traits=())


def _padded(matmul: CountedKernel) -> CountedKernel:
    """Return the matmul as Inductor pads it, which is to the next 16 bytes."""
    rows = row_lengths(matmul.layout, *matmul.shape[1:])
    alignment = tuple(
        was if was >= ALIGNED else math.gcd(_whole(size * itemsize(matmul.dtype), ALIGNED), SECTOR)
        for was, size in zip(matmul.alignment, rows, strict=False)
    )
    return replace(aligned(matmul), alignment=alignment)


def padding_us(matmul: CountedKernel, rates: Rates) -> float:
    copy = CountedKernel("fused", "pad", matmul.dtype, (0, 1), {"unaligned": matmul.pad_bytes})
    return time_us(copy, rates) if matmul.pad_bytes else 0.0


def roofline_us(kernel: CountedKernel, rates: Roofline) -> float:
    arithmetic = operations(kernel, rates.weights) / rates.tflops / 1e6
    traffic = _bytes(kernel, rates.weights) / rates.gb_per_s / 1e3
    return (
        rates.launch_us + max(arithmetic, traffic) + (1 - rates.overlap) * min(arithmetic, traffic)
    )


def _whole(size: int, tile: int) -> int:
    return -(-size // tile) * tile


def operations(kernel: CountedKernel, weights: dict[str, float]) -> float:
    match kernel.kind:
        case "matmul":
            batch, m, k, n = kernel.shape
            tile = _MATMUL_TILE if min(m, n) > 1 else 1  # with a vector it is another kernel
            return 2.0 * batch * _whole(m, tile) * k * _whole(n, tile)
        case "attention":
            batch, heads, queries, keys, size = kernel.shape
            tile = _ATTENTION_TILE if queries > _MATMUL_TILE else _MATMUL_TILE
            queries, keys = _whole(queries, tile), _whole(keys, tile)
            if "score" in kernel.arithmetic:
                keys = kernel.arithmetic["score"] // max(batch * heads * kernel.shape[2], 1)
            elif "causal" in kernel.traits:  # the tiles on the diagonal are computed in full
                keys = min(keys, (queries + tile) // 2)
            # The softmax, a bias and dropout each cost as much as a larger head would.
            more = sum(weights.get(each, 0) for each in ("softmax", *kernel.traits))
            per_score = (_whole(size, _HEAD_TILE) + more) * (10 if "backward" in kernel.op else 4)
            return batch * heads * queries * keys * per_score
        case "convolution":
            batch, inputs, outputs, groups, positions, window = kernel.shape
            if groups == inputs > 1:
                return kernel.flops
            if convolution_form(kernel) == "serial":
                return inputs * window
            each = inputs // max(groups, 1)
            each = _whole(each, LEAST_CHANNELS if each < LEAST_CHANNELS else CHANNEL_TILE // 2)
            return 2.0 * batch * positions * window * each * _whole(outputs, CHANNEL_TILE)
        case "fused":
            return sum(count * weights.get(name, 1) for name, count in kernel.arithmetic.items())
        case "opaque" if kernel.flops:
            return kernel.flops
    terms = {"element": kernel.shape[0], **kernel.arithmetic}
    return terms["element"] + sum(n * weights.get(term, 0) for term, n in terms.items())


def _bytes(kernel: CountedKernel, weights: dict[str, float]) -> float:
    total = sum(n * weights.get(way, 1) for way, n in kernel.traffic.items() if way != "reread")
    if reread := kernel.traffic.get("reread"):
        # A short row is still in the cache at the next pass.
        row_bytes = kernel.shape[-1] * itemsize(kernel.dtype)
        total += reread * min(1, row_bytes / weights.get("cached row bytes", 1))
    return total
