"""The ways in which a matmul can be padded."""

import itertools
from typing import NamedTuple

from .shapes import NO_PADDING, Dims, alignment
from .signature import Order as Order
from .signature import Signature as Signature
from .signature import order as order

_WIDE = 8  # 128 bytes, in units of 16


class Choice(NamedTuple):
    padding: Dims = NO_PADDING
    own_layout: bool = True  # or a transposed operand is padded as Inductor does, row by row


def as_inductor(signature: Signature, padding: Dims) -> Choice:
    moved = (any(padding[:2]), any(padding[1:]))
    turned = (p and way == "transposed" for p, way in zip(moved, signature.layouts, strict=True))
    return Choice(padding, own_layout=not any(turned))


def choices(signature: Signature, misalignment: Dims) -> list[Choice]:
    """None, each subset of the misaligned dims at 16 and at 128 bytes, and Inductor's own."""
    paddings = (
        (m, k, n)
        for full in (misalignment, _to_128_bytes(signature, misalignment))
        for m, k, n in itertools.product(*((0, extra) for extra in full))
    )
    return list(dict.fromkeys([*map(Choice, paddings), as_inductor(signature, misalignment)]))


def aligned_shape(signature: Signature, misalignment: Dims) -> Dims:
    m, k, n = map(sum, zip(signature.shape, _to_128_bytes(signature, misalignment), strict=True))
    return m, k, n


def _to_128_bytes(signature: Signature, misalignment: Dims) -> Dims:
    step = _WIDE * (alignment(signature.dtype) or 1)
    dims = zip(signature.shape, misalignment, strict=True)
    m, k, n = (-size % step if odd else 0 for size, odd in dims)
    return m, k, n
