"""Which layers `align` pads, and how far."""

from collections.abc import Mapping

from .plans import Treatment
from .signature import Signature

_HALF, _EIGHT_BIT = 8, 16  # the elements in 16 bytes. Autocast can make any weight a half one
_WIDE = 64  # 128 bytes of half precision


def padded_size(size: int, quantizable: bool = False) -> int:
    """Round a misaligned size up to a multiple of 64, or of 16 if it is at most 256."""
    if size % (_EIGHT_BIT if quantizable else _HALF) == 0:
        return size
    return size + -size % (_WIDE if size > 4 * _WIDE else _EIGHT_BIT)


def is_planned(features: tuple[int, int], plan: Mapping[Signature, Treatment]) -> bool:
    """Return whether the plan pads or rewrites the layer's matmul, or one of its two gradients'."""
    for signature, (choice, form, _) in plan.items():
        # The third size counts the tokens.
        for first, second in ((1, 2), (0, 2)):
            sizes = signature.shape[first], signature.shape[second]
            changes = form != "padded" or choice.padding[first] or choice.padding[second]
            if signature.batch is None and sorted(sizes) == sorted(features) and changes:
                return True
    return False
