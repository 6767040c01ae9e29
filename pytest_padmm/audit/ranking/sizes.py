"""Which odd sizes are the user's to change: widths and head sizes, and never a count of tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...cost.counts import CountedKernel
from . import kernels


@dataclass(frozen=True)
class KnownSizes:
    """What is known of a model beside its kernels. A trace or a table tells little of it."""

    widths: frozenset[int] = frozenset()  # of its weight matrices
    tables: frozenset[int] = frozenset()  # the lengths of its embeddings, which may be positions
    heads: frozenset[int] = frozenset()  # the head sizes of its fused attention
    settings: Mapping[int, str] = field(default_factory=dict)  # a config's key for a size


class OwnSizes:
    def __init__(self, step: Sequence[CountedKernel], known: KnownSizes) -> None:
        forward = [kernels.signature_of(each) for each in step if kernels.has_token_rows(each)]
        self._counts = {each.shape[0] for each in forward}
        self._known = known
        self._widths = known.widths or {
            size for each in forward if each.batch is None for size in each.shape[1:]
        }

    def has(self, matmul: CountedKernel) -> bool:
        """Whether the size that misaligns it is one of them."""
        size, known = matmul.odd_size, self._known
        if size in known.widths:
            return True
        if size in self._counts:
            return False
        if matmul.shape[0] > 1:  # in attention, a head size divides a width, and a length does not
            return any(width % size == 0 for width in self._widths)
        return size in known.tables or not known.widths or any(w % size == 0 for w in self._widths)
