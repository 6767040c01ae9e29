"""Say in words where the marked elements of a tensor lie."""

import torch

_LISTED = 4


def describe(marked: torch.Tensor) -> str:
    """For example "only the last 6 columns"."""
    if marked.all():
        return "everywhere"
    touched = [_touched(marked, dim) for dim in range(marked.ndim)]
    confined = [
        _span(indices, marked.shape, dim)
        for dim, indices in enumerate(touched)
        if _stands_out(indices, marked.shape[dim], int(marked.count_nonzero()))
    ]
    if confined:
        return "only " + " of ".join(reversed(confined))
    return _border(marked) or "scattered"


def _touched(marked: torch.Tensor, dim: int) -> list[int]:
    others = tuple(other for other in range(marked.ndim) if other != dim)
    return (marked.any(others) if others else marked).nonzero().flatten().tolist()


def _stands_out(indices: list[int], length: int, count: int) -> bool:
    """Whether the indices are fewer than chance would touch, or few enough to list."""
    if len(indices) == length:
        return False
    unbroken = indices[-1] - indices[0] + 1 == len(indices)
    return unbroken or len(indices) <= _LISTED or 2 * len(indices) <= min(count, length + 1)


def _span(indices: list[int], shape: torch.Size, dim: int) -> str:
    first, last, count = indices[0], indices[-1], len(indices)
    names = {len(shape) - 1: "column", len(shape) - 2: "row"} if len(shape) > 1 else {0: "element"}
    noun = names.get(dim, f"dim-{dim} slice")
    several = noun if count == 1 else f"{count} {noun}s"
    if last - first + 1 == count:
        if last == shape[dim] - 1:
            return f"the last {several}"
        if first == 0:
            return f"the first {several}"
        return f"{noun} {first}" if count == 1 else f"{noun}s {first} to {last}"
    if count <= _LISTED:
        return f"{noun}s {', '.join(map(str, indices))}"
    return f"{several} between {first} and {last}"


def _border(marked: torch.Tensor) -> str | None:
    """Describe marks that fill the last rows and the last columns, as padding M and N does."""
    if marked.ndim < 2:
        return None
    plane = marked.reshape(-1, *marked.shape[-2:]).any(0)
    rows = _touched(plane[:, : plane.shape[1] // 2], 0)
    columns = _touched(plane[: plane.shape[0] // 2], 1)
    if not rows or not columns or not (rows[0] and columns[0]):
        return None
    if plane[: rows[0], : columns[0]].any():
        return None
    last = marked.ndim - 1
    return f"only {_span(rows, marked.shape, last - 1)} and {_span(columns, marked.shape, last)}"
