"""The ways in which a plan can pad or rewrite a matmul."""

import itertools
from typing import Annotated, Literal

from msgspec import Meta

from ..files import Record
from .rounding import rounded
from .shapes import NO_PADDING, Dims, alignment
from .signature import Signature

_VECTORS_IN_A_CACHE_LINE = 8
Form = Literal["padded", "split", "transposed", "template"]
Length = Annotated[int, Meta(ge=1)]
_Extra = Annotated[int, Meta(ge=0, le=1024)]


class SizeRange(Record, frozen=True):
    """The values of one size to which an entry applies, both ends included."""

    size: Literal["m", "k", "n"]
    low: Length = 1
    high: Length | None = None

    @property
    def dim(self) -> int:
        return "mkn".index(self.size)


class Treatment(Record, frozen=True):
    """The padding and form of a matmul. A plan file's entries and an audit's trials extend it."""

    padding: tuple[_Extra, _Extra, _Extra]
    form: Form = "padded"
    own_layout: bool = True  # if false, a transposed operand is padded row by row, as by Inductor
    range: SizeRange | None = None


def split_point(n: int, dtype: str) -> int:
    """Return how many columns the first part of a split matmul has: whole blocks of 128 bytes."""
    return n - n % (_VECTORS_IN_A_CACHE_LINE * (alignment(dtype) or 1))


def inductor_treatment(signature: Signature, padding: Dims) -> Treatment:
    """Return the treatment that pads the way Inductor's own pass does."""
    is_copied = (any(padding[:2]), any(padding[1:]))
    operands = zip(is_copied, signature.layouts, strict=True)
    transposes = any(copied and layout == "transposed" for copied, layout in operands)
    return Treatment(padding, own_layout=not transposes)


def paddings(signature: Signature, misalignment: Dims) -> list[Treatment]:
    """List each subset of the misaligned dims, padded least and to round sizes, and Inductor's."""
    amounts = (
        (m, k, n)
        for full in (misalignment, _to_round_sizes(signature, misalignment))
        for m, k, n in itertools.product(*((0, extra) for extra in full))
    )
    return list(
        dict.fromkeys([*map(Treatment, amounts), inductor_treatment(signature, misalignment)])
    )


def other_forms(signature: Signature, misalignment: Dims) -> list[Treatment]:
    """List the forms that spare the copy of a transposed B with an aligned K and an odd N."""
    m, k, n = misalignment
    if k or not n or signature.layouts[1] != "transposed":
        return []
    forms = [Treatment((m, 0, 0), "transposed")]
    if split_point(signature.shape[2], signature.dtype):
        forms.insert(0, Treatment((0, 0, _to_round_sizes(signature, misalignment)[2]), "split"))
    return forms


def aligned_shape(signature: Signature, misalignment: Dims) -> Dims:
    dims = zip(signature.shape, misalignment, strict=True)
    m, k, n = (rounded(size) if odd else size for size, odd in dims)
    return m, k, n


def _to_round_sizes(signature: Signature, misalignment: Dims) -> Dims:
    dims = zip(aligned_shape(signature, misalignment), signature.shape, strict=True)
    m, k, n = (aligned - size for aligned, size in dims)
    return m, k, n


TEMPLATE = Treatment(NO_PADDING, "template")
