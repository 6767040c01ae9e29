"""Choose how an aligned layer computes one call, from a small model of gains and costs.

The rates are those of `benchmarks/linear_forms.py` on an H200, rounded against padding. A call
that no form would speed up runs as in the plain layer.
"""

import math
from dataclasses import dataclass
from typing import Literal

from ...rules.rounding import VECTOR_BYTES, rounded

LinearForm = Literal["padded", "split", "transposed", "folded"]

FEW_ROWS = 64  # up to here, a matmul takes as long as reading its weight
MOST_FOLDED_ROWS = 128

# What a misaligned matmul loses, in microseconds. It is 3 times as much for an odd 16-bit width.
_LOSS_PER_MULTIPLY_ADD, _LOSS_PER_WEIGHT_BYTE, _ONE_ROW_LOSS_PER_WEIGHT_BYTE = 4.7e-9, 2e-7, 7e-8
# What padding costs, in microseconds.
_COPY_PER_BYTE, _SMALL_KERNEL, _SMALL_MATMUL, _EAGER_HOST_TIME = 6.7e-7, 2, 5, 50
_DYNAMIC_ROWS_IN_TRAINING = 2048


@dataclass(frozen=True)
class LinearCall:
    """A call that multiplies `rows` by `k` inputs with `k` by `n` weights."""

    rows: int | None  # None if dynamic
    k: int
    n: int
    itemsize: int  # of the dtype that is multiplied
    has_row_per_output: bool  # true of nn.Linear's weight, and false of Conv1D's
    casts_weight: bool
    compiled: bool
    training: bool

    @property
    def padded_k(self) -> int:
        return self._padded(self.k)

    @property
    def padded_n(self) -> int:
        return self._padded(self.n)

    def _padded(self, size: int) -> int:
        return rounded(size) if size * self.itemsize % VECTOR_BYTES else size


def fold_factor(k: int, itemsize: int) -> int:
    """Return the fewest rows of length `k` that together fill whole vectors."""
    return VECTOR_BYTES // math.gcd(k * itemsize, VECTOR_BYTES)


def best_form(call: LinearCall) -> LinearForm | None:
    """Return the cheapest form, or None if it costs more than it gains."""
    if call.rows == 0 or (call.padded_k, call.padded_n) == (call.k, call.n):
        return None
    rows = call.rows or (_DYNAMIC_ROWS_IN_TRAINING if call.training else FEW_ROWS)
    costs = _form_costs_us(call, rows)
    form = min(costs, key=costs.__getitem__)
    return form if costs[form] + _common_cost_us(call, rows) < _gain_us(call, rows) else None


def _gain_us(call: LinearCall, rows: int) -> float:
    weight_bytes = call.k * call.n * call.itemsize
    if rows == 1:
        return weight_bytes * _ONE_ROW_LOSS_PER_WEIGHT_BYTE
    gain = max(
        rows * call.k * call.n * _LOSS_PER_MULTIPLY_ADD, weight_bytes * _LOSS_PER_WEIGHT_BYTE
    )
    if call.itemsize == 2 and (call.k % 2 or call.n % 2):
        gain *= 3
    return gain * _matmuls(call)


def _form_costs_us(call: LinearCall, rows: int) -> dict[LinearForm, float]:
    if call.casts_weight and call.compiled:
        return {"padded": 0}  # Inductor pads in the kernel that casts
    costs: dict[LinearForm, float] = {"padded": _copy_us(call, call.k * call.n)}
    if not call.has_row_per_output:
        return costs

    only_n, only_k = call.padded_k == call.k, call.padded_n == call.n
    if only_n and call.compiled and call.n > call.padded_n - call.n + FEW_ROWS:
        costs["split"] = (_SMALL_MATMUL + _copy_us(call, rows * call.k) / 2) * _matmuls(call)
    if call.rows is not None and not call.training:
        factor = fold_factor(call.k, call.itemsize)
        if only_n and rows <= FEW_ROWS:
            costs["transposed"] = 0
        if only_k and rows * factor <= MOST_FOLDED_ROWS and call.n % (8 * factor) == 0:
            block_diagonal_bytes = rows * factor**2 * call.k * call.itemsize
            costs["folded"] = 2 * block_diagonal_bytes * _COPY_PER_BYTE  # Inductor writes it twice
    return costs


def _common_cost_us(call: LinearCall, rows: int) -> float:
    """Price the copies of the input and the output, and in eager code the host's extra work."""
    cost: float = _SMALL_KERNEL
    if call.padded_k > call.k:
        cost += _copy_us(call, rows * call.k)
    if not call.compiled:
        cost += _EAGER_HOST_TIME
        if call.padded_n > call.n:  # Inductor fuses this copy into what reads the output
            cost += _copy_us(call, rows * call.n)
    return cost * _matmuls(call)


def _copy_us(call: LinearCall, elements: int) -> float:
    return _SMALL_KERNEL + elements * call.itemsize * _COPY_PER_BYTE


def _matmuls(call: LinearCall) -> int:
    return 3 if call.training else 1
