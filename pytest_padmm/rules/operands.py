"""The tensor interface that the rules use, and the strides that make BLAS copy a matrix."""

from collections.abc import Sequence
from typing import Protocol


class Tensor(Protocol):
    """The parts of a tensor that the rules read. Any device works, `meta` included."""

    @property
    def shape(self) -> Sequence[int]: ...
    @property
    def dtype(self) -> object: ...
    def stride(self) -> Sequence[int]: ...
    def is_contiguous(self) -> bool: ...


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def blas_copies(size: Sequence[int], stride: Sequence[int]) -> bool:
    """Return whether a matrix is cloned for BLAS, which takes one unit stride and a pitch."""
    (rows, columns), (row_step, column_step) = size, stride
    steps = sorted(step for count, step in zip(size, stride, strict=True) if count > 1)
    dense = 0 in size or steps in ([], [1])
    row_major = column_step == 1 and row_step >= columns
    column_major = row_step == 1 and column_step >= rows
    return not (dense or row_major or column_major)
