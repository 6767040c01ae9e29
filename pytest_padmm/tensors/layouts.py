"""Turn a request for a size and a layout into strides and an offset."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..rules.rounding import VECTOR_BYTES

LAYOUTS = (
    "contiguous",
    "transposed",
    "padded",
    "sliced",
    "misaligned",
    "broadcast",
    "channels_last",
)
_MIN_DIMS = {"transposed": 2, "padded": 2, "sliced": 1, "broadcast": 1}
_ROW_BYTES = 128


@dataclass(frozen=True)
class Geometry:
    """A tensor's size, strides and storage offset, counted in elements."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor, offset: int = 0) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), offset)

    @property
    def numel(self) -> int:
        return math.prod(self.size)

    @property
    def span(self) -> int:
        """The distance from the first element to just past the last."""
        if not self.numel:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.size, self.stride, strict=True))

    @property
    def nested(self) -> bool:
        """True if each stride steps over all the smaller ones, which rules out overlap."""
        reach = 1
        for step, n in sorted(zip(self.stride, self.size, strict=True)):
            if n > 1 and step < reach:
                return not self.numel
            reach += max(n - 1, 0) * step
        return True


def plan(
    size: Sequence[int],
    stride: Sequence[int] | None,
    layout: str | None,
    offset: int,
    itemsize: int,
) -> Geometry:
    """Check a request and work out its geometry."""
    dims = _non_negative_ints("size", size)
    (offset,) = _non_negative_ints("offset", [offset])
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"unknown layout {layout!r}; choose from {', '.join(LAYOUTS)}")
    if layout == "misaligned" and offset * itemsize % VECTOR_BYTES == 0:
        offset += 1
    if stride is None:
        return Geometry(dims, _strides(dims, layout or "contiguous", itemsize), offset)

    steps = _non_negative_ints("stride", stride)
    if len(steps) != len(dims):
        raise ValueError(f"size {dims} needs {len(dims)} strides, got {len(steps)}: {steps}")
    if layout not in (None, "broadcast", "misaligned"):
        raise ValueError(f"layout={layout!r} chooses the strides: give it or stride, not both")
    return Geometry(dims, steps, offset)


def _non_negative_ints(name: str, values: Sequence[int]) -> tuple[int, ...]:
    try:
        counts = tuple(map(operator.index, values))
    except TypeError:
        kind = "an integer" if name == "offset" else "a sequence of integers"
        raise TypeError(f"{name} must be {kind}, got {values!r}") from None
    if any(count < 0 for count in counts):
        raise ValueError(f"{name} must not be negative, got {min(counts)}")
    return counts


def _strides(size: tuple[int, ...], layout: str, itemsize: int) -> tuple[int, ...]:
    ndim = len(size)
    if ndim < _MIN_DIMS.get(layout, 0):
        raise ValueError(
            f"layout {layout!r} needs at least {_MIN_DIMS[layout]} dims, got size {size}"
        )
    order, room = list(range(ndim)), list(size)  # order is outermost first
    match layout:
        case "transposed":
            order[-2:] = order[-1], order[-2]
        case "channels_last":
            if ndim not in (4, 5):
                raise ValueError(f"layout 'channels_last' needs 4 or 5 dims, got size {size}")
            order.append(order.pop(1))
        case "padded":
            row = _ROW_BYTES // itemsize
            room[-1] = (size[-1] // row + 1) * row

    strides, step = [0] * ndim, 2 if layout == "sliced" else 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(room[dim], 1)
    if layout == "broadcast":
        strides[0] = 0
    return tuple(strides)
