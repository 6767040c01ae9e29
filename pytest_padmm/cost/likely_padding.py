"""Whether Inductor's timing would pad a matmul, foretold with no GPU.

`run.cost` gives such a matmul the cheaper of its two ways. But Inductor times padding with eager
ops, which are slow to copy a transposed operand and slow to launch, and so it declines padding that
would have paid. Those are the matmuls with most to gain.
"""

import math

from msgspec.structs import replace

from ..rules import policy
from . import estimate
from .counts import ALIGNED, SECTOR, CountedKernel, row_lengths
from .rates import Rates

OPEN = "may_be_padded"
# From the timings in tests/data/h100_steps.json.
_TRANSPOSING_SHARE = 0.075  # of the memory's bandwidth
_LAUNCHES_US = 200.0


def is_likely(matmul: CountedKernel, rates: Rates) -> bool:
    batch, m, k, n = matmul.shape
    odd = [size * estimate.itemsize(matmul.dtype) % ALIGNED for size in (m, k, n)]
    padded = zip((m * k * any(odd[:2]), k * n * any(odd[1:])), matmul.layout, strict=True)
    transposed = batch * sum(elements for elements, order in padded if order == "t")
    bytes_per_us = 1e3 * _TRANSPOSING_SHARE * rates.rooflines["matmul half"].gb_per_s
    copies_us = transposed * estimate.itemsize(matmul.dtype) / bytes_per_us
    trial_us = max(estimate.time_us(estimate.aligned(matmul), rates) + copies_us, _LAUNCHES_US)
    # It times the operands before their strides are padded.
    rows = row_lengths(matmul.layout, m, k, n)
    alignment = tuple(math.gcd(size * estimate.itemsize(matmul.dtype), SECTOR) for size in rows)
    plain_us = estimate.time_us(replace(_unpadded(matmul), alignment=alignment), rates)
    return plain_us > policy.DEFAULT_MULTIPLIER * trial_us


def decided(kernel: CountedKernel, rates: Rates, was_timed: bool = False) -> CountedKernel:
    """With the time of the way that it takes. Once a GPU has timed it, an open one is unpadded."""
    if OPEN not in kernel.traits or (not was_timed and is_likely(kernel, rates)):
        return kernel
    plain = _unpadded(kernel)
    return replace(plain, estimated_us=estimate.time_us(plain, rates))


def _unpadded(matmul: CountedKernel) -> CountedKernel:
    return replace(matmul, traits=tuple(each for each in matmul.traits if each != OPEN))
