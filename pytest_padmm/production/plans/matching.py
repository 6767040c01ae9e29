"""Find the entry of a plan that holds for a matmul."""

from collections.abc import Iterator, Mapping

from torch.fx import Node

from ...matmuls import nodes
from ...rules.plans import SizeRange, Treatment
from ...rules.signature import Signature


def entry_for(node: Node, entries: Mapping[Signature, Treatment]) -> Signature | None:
    """Return the entry whose range has this call's size, or else the nearest with no range."""
    distances = {}
    for entry in fitting_entries(node, entries):
        if span := entries[entry].range:
            if _is_in_range(span, nodes.dims(node)[span.dim]):
                return entry
        else:
            distances[entry] = sum(abs(nodes.example(a) - b) for a, b in _size_pairs(node, entry))
    return min(distances, key=distances.__getitem__, default=None)


def fitting_entries(node: Node, entries: Mapping[Signature, Treatment]) -> Iterator[Signature]:
    """Yield the entries whose dtype, layouts and sizes fit a matmul.

    A size that is dynamic or has a range fits any value, but one of M, K and N must be as planned.
    """
    if node.target not in nodes.PADDED_OPS:
        return
    traced = nodes.signature(node)
    kind = (traced.dtype, traced.layouts, traced.batch is not None)
    for entry, treatment in entries.items():
        span = treatment.range
        if (entry.dtype, entry.layouts, entry.batch is not None) == kind:
            pairs = _size_pairs(node, entry)
            fixed = [pair for dim, pair in enumerate(pairs) if not (span and dim == span.dim)]
            static = (size == planned for size, planned in fixed if isinstance(size, int))
            if all(static) and any(nodes.example(size) == planned for size, planned in pairs[:3]):
                yield entry


def _size_pairs(node: Node, entry: Signature) -> list[tuple[int, int]]:
    """Pair the traced M, K, N and any batch with the planned ones."""
    sizes = (*nodes.dims(node), *nodes.operands(node)[0].shape[:-2])
    return list(zip(sizes, (*entry.shape, entry.batch or 0), strict=False))


def _is_in_range(span: SizeRange, size: int) -> bool:
    """Compare a size with a range. A dynamic one gets a guard, so crossing an end recompiles."""
    if nodes.example(size) == nodes.UNKNOWN_SIZE:
        return False  # it depends on data, and cannot be guarded
    return bool(size >= span.low) and (span.high is None or bool(size <= span.high))
