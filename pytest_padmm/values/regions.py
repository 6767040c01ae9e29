"""Say in words where the marked elements of a tensor lie."""

import torch

_MAX_LISTED = 4


def describe(marked: torch.Tensor) -> str:
    """Return a phrase such as "only the last 6 columns"."""
    if marked.all():
        return "everywhere"
    touched = [_marked_indices(marked, dim) for dim in range(marked.ndim)]
    confined = [
        _describe_indices(indices, marked.shape, dim)
        for dim, indices in enumerate(touched)
        if _stands_out(indices, marked.shape[dim], int(marked.count_nonzero()))
    ]
    if confined:
        return "only " + " of ".join(reversed(confined))
    return _describe_border(marked) or "scattered"


def _marked_indices(marked: torch.Tensor, dim: int) -> list[int]:
    others = tuple(other for other in range(marked.ndim) if other != dim)
    return (marked.any(others) if others else marked).nonzero().flatten().tolist()


def _stands_out(indices: list[int], length: int, count: int) -> bool:
    """Return whether the indices are consecutive, few, or fewer than chance would mark."""
    if len(indices) == length:
        return False
    unbroken = indices[-1] - indices[0] + 1 == len(indices)
    return unbroken or len(indices) <= _MAX_LISTED or 2 * len(indices) <= min(count, length + 1)


def _describe_indices(indices: list[int], shape: torch.Size, dim: int) -> str:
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
    if count <= _MAX_LISTED:
        return f"{noun}s {', '.join(map(str, indices))}"
    return f"{several} between {first} and {last}"


def _describe_border(marked: torch.Tensor) -> str | None:
    """Describe marks that fill the last rows and the last columns, as padding M and N does."""
    if marked.ndim < 2:
        return None
    plane = marked.reshape(-1, *marked.shape[-2:]).any(0)
    rows = _marked_indices(plane[:, : plane.shape[1] // 2], 0)
    columns = _marked_indices(plane[: plane.shape[0] // 2], 1)
    if not rows or not columns or not (rows[0] and columns[0]):
        return None
    if plane[: rows[0], : columns[0]].any():
        return None
    last_rows = _describe_indices(rows, marked.shape, marked.ndim - 2)
    last_columns = _describe_indices(columns, marked.shape, marked.ndim - 1)
    return f"only {last_rows} and {last_columns}"
