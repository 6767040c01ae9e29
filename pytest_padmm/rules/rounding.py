"""The one rule for rounding a misaligned size, which advice, `align` and plans all follow."""

VECTOR_BYTES = 16  # the widest load of a GPU's thread: a row is aligned if it is a multiple
_LARGEST_SMALL_SIZE = 256


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def rounded(size: int) -> int:
    """Round up to a multiple of 64, or of 16 for a size of at most 256."""
    return round_up(size, 64 if size > _LARGEST_SMALL_SIZE else 16)
