"""The strides that Inductor's stride padding gives a buffer that it may change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .rounding import round_up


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
    """Return the strides with no gaps. `order` lists the dims from the innermost outward."""
    strides, stride = [0] * len(size), 1
    for dim in order:
        strides[dim] = stride
        stride *= size[dim]
    return tuple(strides)


def padded(
    size: Sequence[int],
    order: Sequence[int],
    itemsize: int,
    given: StrideConditions,
    *,
    dynamic: Collection[int] = (),
    is_output: bool = False,
) -> tuple[int, ...]:
    """Round up each stride above the threshold. The outer strides grow with it."""
    channels_last = len(size) in (4, 5) and list(order) == [1, *range(len(size) - 1, 1, -1), 0]
    if (
        not given.comprehensive_padding
        or (is_output and not given.pad_outputs)
        or (channels_last and size[1] > 1 and not given.pad_channels_last)
        or (dynamic and not given.pad_dynamic_shapes)
    ):
        return dense(size, order)

    step = given.padding_alignment_bytes // itemsize
    strides, stride = [0] * len(size), 1
    for dim in order:
        # `pad_dynamic_shapes` rounds every stride, since a symbolic one has no size to test.
        is_padded = given.pad_dynamic_shapes or stride > given.padding_stride_threshold
        if is_padded and dim != order[0]:
            stride = round_up(stride, step)
        strides[dim] = stride
        stride *= size[dim]
    return tuple(strides)
