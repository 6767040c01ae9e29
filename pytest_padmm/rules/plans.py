"""The ways in which a plan can pad or rewrite a matmul."""

import itertools
from typing import Literal, NamedTuple

from .shapes import NO_PADDING, Dims, alignment
from .signature import Order as Order
from .signature import Signature as Signature
from .signature import order as order

_WIDE = 8  # 128 bytes, in units of 16
Form = Literal["padded", "split", "transposed", "template"]


class Choice(NamedTuple):
    padding: Dims = NO_PADDING
    own_layout: bool = True  # or a transposed operand is padded as Inductor does, row by row


class SizeRange(NamedTuple):
    """The values of one size for which an entry holds, both ends included."""

    dim: int  # 0 for M, 1 for K and 2 for N
    low: int
    high: int | None = None


class Treatment(NamedTuple):
    """All that an entry of a plan does to its matmul."""

    choice: Choice = Choice()
    form: Form = "padded"
    range: SizeRange | None = None


def split_point(n: int, dtype: str) -> int:
    """How many columns the first part of a split matmul has: whole blocks of 128 bytes."""
    return n - n % (_WIDE * (alignment(dtype) or 1))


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


def other_forms(signature: Signature, misalignment: Dims) -> list[Treatment]:
    """Those that spare the copy of a B whose columns are aligned, and odd in number."""
    (m, k, n), width = misalignment, signature.shape[2]
    if k or not n or signature.layouts[1] != "transposed":
        return []
    tail = Choice((0, 0, _to_128_bytes(signature, misalignment)[2]))
    split = [Treatment(tail, "split")] * bool(split_point(width, signature.dtype))
    return [*split, Treatment(Choice((m, 0, 0)), "transposed")]


def aligned_shape(signature: Signature, misalignment: Dims) -> Dims:
    m, k, n = map(sum, zip(signature.shape, _to_128_bytes(signature, misalignment), strict=True))
    return m, k, n


def _to_128_bytes(signature: Signature, misalignment: Dims) -> Dims:
    step = _WIDE * (alignment(signature.dtype) or 1)
    dims = zip(signature.shape, misalignment, strict=True)
    m, k, n = (-size % step if odd else 0 for size, odd in dims)
    return m, k, n
