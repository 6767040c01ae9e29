"""`OpCall`: the sizes and arguments of one call of an op, from which its work is counted."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Operand(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    itemsize: int
    offset: int = 0

    @property
    def elements(self) -> int:
        return math.prod(self.size)

    @property
    def bytes(self) -> int:
        """The bytes that are read. A broadcast dimension is read once."""
        sizes = (n if step else min(n, 1) for n, step in zip(self.size, self.stride, strict=True))
        return math.prod(sizes) * self.itemsize

    @property
    def inner_axis(self) -> int | None:
        """The axis whose elements are closest in memory. None for a single element."""
        axes = [at for at, n in enumerate(self.size) if n > 1 and self.stride[at]]
        return min(axes[::-1], key=self.stride.__getitem__, default=None)


class OpCall(NamedTuple):
    name: str  # as ATen's without its underscores at either end, or `namespace::name`
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    arguments: Mapping[str, Any]  # by the schema's names
    tf32: tuple[bool, bool] = (False, False)  # whether matmuls may use it, and convolutions
    capability: tuple[int, int] = (9, 0)
    is_pointwise: bool = False
    is_in_place: bool = False
    formula_flops: int | None = None  # from the formula that torch's FLOP counter has for it
    digest: str = ""  # of what else decides an unknown op's work: its options, or its source


def total_bytes(*operands: Operand) -> int:
    return sum(each.bytes for each in operands)
