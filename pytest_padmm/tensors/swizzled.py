"""Pack a matrix into the swizzled layout, and unpack it."""

from collections.abc import Sequence

import torch

from ..rules.swizzle import ROWS, lane, padded_size


def swizzle(matrix: torch.Tensor) -> torch.Tensor:
    """Pad a matrix and return it as a contiguous tensor in the swizzled layout.

    Rows are along M or N, and columns along K: for B, pass `swizzle(b.t()).t()`.
    """
    if matrix.ndim != 2:
        raise ValueError(f"expected a matrix, got size {tuple(matrix.shape)}")
    rows, width = padded_size((matrix.shape[0], matrix.shape[1]), matrix.itemsize)
    length = lane(matrix.itemsize)
    padded = matrix.new_zeros(rows, width)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    blocks = padded.view(rows // ROWS, ROWS, width // length, length)
    return blocks.transpose(1, 2).contiguous().view(rows, width)


def unswizzle(packed: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Undo `swizzle`, and return the contiguous matrix of the given size."""
    if len(size) != 2 or min(size) < 0:
        raise ValueError(f"size is a matrix's rows and columns, got {tuple(size)}")
    rows, width = padded_size((size[0], size[1]), packed.itemsize)
    if packed.shape != (rows, width):
        raise ValueError(
            f"a matrix of size {tuple(size)} is swizzled to {(rows, width)}, "
            f"but this one has size {tuple(packed.shape)}"
        )
    length = lane(packed.itemsize)
    blocks = packed.reshape(rows // ROWS, width // length, ROWS, length)
    matrix = blocks.transpose(1, 2).reshape(rows, width)[: size[0], : size[1]]
    return matrix.clone(memory_format=torch.contiguous_format)
