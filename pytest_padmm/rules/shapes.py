"""The sizes that Inductor's shape padding gives a matmul."""

from collections.abc import Collection
from dataclasses import dataclass

Dims = tuple[int, int, int]
NO_PADDING = (0, 0, 0)
_ALIGNMENT = {"float16": 8, "bfloat16": 8, "float32": 4}


@dataclass(frozen=True)
class Problem:
    """A matmul. Dims are named "batch", "m", "k" and "n"."""

    op: str
    shape: Dims
    dtype: str
    dynamic: Collection[str] = ()
    # The dims of addmm's bias, where "1" is one that broadcasts: ("m", "n"), ("1",) or ().
    bias: tuple[str, ...] | None = None


def alignment(dtype: str) -> int | None:
    """Return how many elements make 16 bytes, or None for a dtype that is never padded."""
    return _ALIGNMENT.get(dtype)


def full_padding(problem: Problem) -> Dims:
    """Return the padding that aligns M, K and N. A size that is symbolic or 1 gets none."""
    step = alignment(problem.dtype) or 1
    m, k, n = (
        0 if name in problem.dynamic or size == 1 else -size % step
        for name, size in zip("mkn", problem.shape, strict=True)
    )
    return m, k, n


def padded_bias(problem: Problem) -> tuple[int, ...]:
    """Return the bias's size after padding. It grows only along dims that do not broadcast."""
    sizes = map(sum, zip(problem.shape, full_padding(problem), strict=True))
    padded = dict(zip("mkn", sizes, strict=True))
    return tuple(padded.get(dim, 1) for dim in problem.bias or ())


def is_eligible(problem: Problem) -> bool:
    """Check for a dtype that is padded, no empty dim, and a static dim in every operand."""
    batch = ("batch",) if problem.op == "bmm" else ()
    operands = [(*batch, "m", "k"), (*batch, "k", "n")]
    if problem.bias is not None:
        operands.append(problem.bias)
    return (
        alignment(problem.dtype) is not None
        and 0 not in problem.shape
        and all(set(dims) - set(problem.dynamic) for dims in operands)
    )
