"""What stride padding does to a buffer that it may touch."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class StrideConditions:
    """Inductor's settings, with their defaults."""

    comprehensive_padding: bool = True
    padding_alignment_bytes: int = 128
    padding_stride_threshold: int = 1024
    pad_outputs: bool = False
    pad_channels_last: bool = False
    pad_dynamic_shapes: bool = False


def dense(size: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides with no gaps, where `order` lists the dims from the innermost outward."""
    return _strides(size, order, lambda dim, stride: stride)


def padded(
    size: Sequence[int],
    order: Sequence[int],
    itemsize: int,
    given: StrideConditions,
    *,
    dynamic: Collection[int] = (),
    is_output: bool = False,
) -> tuple[int, ...]:
    """Each stride above the threshold rounds up, and the outer ones grow with it."""
    channels_last = len(size) in (4, 5) and list(order) == [1, *range(len(size) - 1, 1, -1), 0]
    if (
        not given.comprehensive_padding
        or (is_output and not given.pad_outputs)
        or (channels_last and size[1] > 1 and not given.pad_channels_last)
        or (dynamic and not given.pad_dynamic_shapes)
    ):
        return dense(size, order)

    step = given.padding_alignment_bytes // itemsize

    def rounded(dim: int, stride: int) -> int:
        # `pad_dynamic_shapes` rounds every stride, since a symbolic one has no size to test.
        due = given.pad_dynamic_shapes or stride > given.padding_stride_threshold
        return stride + -stride % step if due and dim != order[0] else stride

    return _strides(size, order, rounded)


def _strides(
    size: Sequence[int], order: Sequence[int], adjust: Callable[[int, int], int]
) -> tuple[int, ...]:
    strides, reach = [0] * len(size), 1
    for dim in order:
        strides[dim] = adjust(dim, reach)
        reach = strides[dim] * size[dim]
    return tuple(strides)
