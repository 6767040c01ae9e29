"""hipBLASLt's swizzled layouts: `COL16_4R8` for 2-byte types, `COL16_4R16` for 1-byte ones."""

from .rounding import round_up

ROWS = 16
_LANE_BYTES, _LANES = 16, 4


def lane(itemsize: int) -> int:
    """Return how many elements of a row stay together."""
    if itemsize not in (1, 2):
        raise ValueError(f"only types of 1 or 2 bytes can be swizzled, and this one has {itemsize}")
    return _LANE_BYTES // itemsize


def padded_size(size: tuple[int, int], itemsize: int) -> tuple[int, int]:
    rows, columns = size
    return round_up(rows, ROWS), round_up(columns, _LANES * lane(itemsize))


def offset(row: int, column: int, size: tuple[int, int], itemsize: int) -> int:
    """Return an element's index in the swizzled storage of a matrix of this size."""
    width, length = padded_size(size, itemsize)[1], lane(itemsize)
    block = row // ROWS * ROWS * width + column // length * ROWS * length
    return block + row % ROWS * length + column % length
