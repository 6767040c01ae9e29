"""Tell a model's own sizes, which its author can change, from those of its input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...cost.counts import CountedKernel
from . import kernels


@dataclass(frozen=True)
class KnownSizes:
    """The sizes that a model is known to have. A trace or a table gives few of them."""

    widths: frozenset[int] = frozenset()  # of its weight matrices
    embeddings: frozenset[int] = frozenset()  # their lengths, which may count positions
    heads: frozenset[int] = frozenset()  # the head sizes of its fused attention
    config_keys: Mapping[int, str] = field(default_factory=dict)  # the key that sets each size


class ModelSizes:
    """The widths and head sizes in a step, as opposed to its token counts."""

    def __init__(self, step: Sequence[CountedKernel], known: KnownSizes) -> None:
        forward = [kernels.signature_of(each) for each in step if kernels.has_token_rows(each)]
        self._token_counts = {each.shape[0] for each in forward}
        self._known = known
        self._widths = known.widths or {
            size for each in forward if each.batch is None for size in each.shape[1:]
        }

    def has_odd_size_of(self, matmul: CountedKernel) -> bool:
        """Return whether the size that misaligns a matmul is one of the model's."""
        size, known = matmul.odd_size, self._known
        if size in known.widths:
            return True
        if size in self._token_counts:
            return False
        divides_a_width = any(width % size == 0 for width in self._widths)
        if matmul.shape[0] > 1:  # in attention, a head size divides a width, and a length does not
            return divides_a_width
        return size in known.embeddings or not known.widths or divides_a_width
