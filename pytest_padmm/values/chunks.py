"""Work on large tensors chunk by chunk, so that float64 temporaries stay small."""

from collections.abc import Callable, Iterator

import torch

MAX_ELEMENTS = 2**24


def split(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Yield matching views of tensors that have one size."""
    first = tensors[0]
    if first.numel() <= MAX_ELEMENTS:
        yield tensors
        return
    dim = max(range(first.ndim), key=first.size)
    length = max(first.shape[dim] * MAX_ELEMENTS // first.numel(), 1)
    yield from zip(*(tensor.split(length, dim) for tensor in tensors), strict=True)


def apply(work: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> Iterator[torch.Tensor]:
    return (work(*chunk) for chunk in split(*tensors))


def elementwise(
    work: Callable[..., torch.Tensor], dtype: torch.dtype, *tensors: torch.Tensor
) -> torch.Tensor:
    """Return `work(*tensors).to(dtype)`, where `work` is elementwise."""
    if tensors[0].numel() <= MAX_ELEMENTS:
        return work(*tensors).to(dtype)
    result = tensors[0].new_empty(tensors[0].shape, dtype=dtype)
    for target, *chunk in split(result, *tensors):
        target.copy_(work(*chunk))
    return result


def any_true(test: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> bool:
    return any(found.any() for found in apply(test, *tensors))


def total(work: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> float:
    return sum(float(chunk.sum()) for chunk in apply(work, *tensors))
