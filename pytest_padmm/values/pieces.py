"""Work on large tensors piece by piece, so that float64 temporaries stay small."""

from collections.abc import Callable, Iterator

import torch

MOST_ELEMENTS = 2**24


def of(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Matching views of tensors of one size."""
    first = tensors[0]
    if first.numel() <= MOST_ELEMENTS:
        yield tensors
        return
    dim = max(range(first.ndim), key=first.size)
    length = max(first.shape[dim] * MOST_ELEMENTS // first.numel(), 1)
    yield from zip(*(tensor.split(length, dim) for tensor in tensors), strict=True)


def each(work: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> Iterator[torch.Tensor]:
    return (work(*piece) for piece in of(*tensors))


def joined(
    work: Callable[..., torch.Tensor], dtype: torch.dtype, *tensors: torch.Tensor
) -> torch.Tensor:
    """`work(*tensors).to(dtype)`, for work that is elementwise."""
    if tensors[0].numel() <= MOST_ELEMENTS:
        return work(*tensors).to(dtype)
    result = tensors[0].new_empty(tensors[0].shape, dtype=dtype)
    for target, *piece in of(result, *tensors):
        target.copy_(work(*piece))
    return result


def anywhere(test: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> bool:
    return any(found.any() for found in each(test, *tensors))


def total(work: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> float:
    return sum(float(piece.sum()) for piece in each(work, *tensors))
