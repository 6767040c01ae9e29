"""The time of one kernel on a GPU, with the padding that Inductor is likely to choose."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from ...rules import policy
from ..counts import ALIGNED, SECTOR, CountedKernel, copied_elements, row_lengths
from . import collectives
from .classes import classes
from .classes import itemsize as itemsize
from .classes import precision as precision
from .rates import Rates
from .roofline import roofline_us, whole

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


def class_of(kernel: CountedKernel, rates: Rates) -> str:
    """Return the most exact of a kernel's classes that has rates."""
    return next((each for each in classes(kernel) if each in rates.rooflines), "matmul half")


def _as_counted_us(kernel: CountedKernel, rates: Rates) -> float:
    name = class_of(kernel, rates)
    own_us = roofline_us(kernel, rates.rooflines[name])
    if "rows aligned" in name:  # which are fitted to large sizes, and never beat aligned rows
        return max(own_us, _as_counted_us(aligned(kernel), rates))
    return own_us


def aligned(matmul: CountedKernel) -> CountedKernel:
    """Return the matmul as it would be with aligned rows."""
    alignment = (SECTOR,) * len(matmul.alignment)
    return replace(matmul, alignment=alignment, odd_size=0, pad_bytes=0, traits=())


def _padded(matmul: CountedKernel) -> CountedKernel:
    """Return the matmul as Inductor pads it, which is to the next 16 bytes."""
    rows = row_lengths(matmul.layout, *matmul.shape[1:])
    alignment = tuple(
        was if was >= ALIGNED else math.gcd(whole(size * itemsize(matmul.dtype), ALIGNED), SECTOR)
        for was, size in zip(matmul.alignment, rows, strict=False)
    )
    return replace(aligned(matmul), alignment=alignment)


def padding_us(matmul: CountedKernel, rates: Rates) -> float:
    size = matmul.pad_copy_bytes
    copy = CountedKernel("fused", "pad", matmul.dtype, (0, 1), {"unaligned": size})
    return time_us(copy, rates) if size else 0.0
