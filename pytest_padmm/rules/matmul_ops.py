"""The one list of matmul ops, by ATen's names without underscores at either end."""

from typing import NamedTuple


class MatmulOp(NamedTuple):
    left: int = 0  # where the left matrix is among its tensors, which is after any bias
    is_padded: bool = False  # by Inductor's padding pass, and by a plan
    is_grouped: bool = False
    # Whether a latency's `outcome` and asv's counts cover it. Both are stored, so this is fixed.
    is_tracked: bool = False


MATMUL_OPS = {
    "mm": MatmulOp(is_padded=True, is_tracked=True),
    "addmm": MatmulOp(1, is_padded=True, is_tracked=True),
    "bmm": MatmulOp(is_padded=True, is_tracked=True),
    "int_mm": MatmulOp(is_tracked=True),
    "scaled_mm": MatmulOp(is_tracked=True),
    "scaled_mm_v2": MatmulOp(),
    "baddbmm": MatmulOp(1),
    "addbmm": MatmulOp(1),
    "addmm_activation": MatmulOp(1),
    "grouped_mm": MatmulOp(is_grouped=True),
    "scaled_grouped_mm": MatmulOp(is_grouped=True),
    "scaled_grouped_mm_v2": MatmulOp(is_grouped=True),
    "mv": MatmulOp(),
    "addmv": MatmulOp(1),
    "dot": MatmulOp(),
}
PADDED_OPS = tuple(name for name, op in MATMUL_OPS.items() if op.is_padded)
TRACKED_OPS = tuple(name for name, op in MATMUL_OPS.items() if op.is_tracked)
