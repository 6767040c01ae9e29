"""What shape padding does to a matmul, once it is decided on."""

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
    """The elements in 16 bytes, for the dtypes that are padded at all."""
    return _ALIGNMENT.get(dtype)


def full_padding(problem: Problem) -> Dims:
    """M, K and N each round up, unless symbolic or 1. The batch stays as it is."""
    step = alignment(problem.dtype) or 1
    m, k, n = (
        0 if name in problem.dynamic or size == 1 else -size % step
        for name, size in zip("mkn", problem.shape, strict=True)
    )
    return m, k, n


def padded_bias(problem: Problem) -> tuple[int, ...]:
    """The bias's size after padding: it grows only along dims that do not broadcast."""
    sizes = map(sum, zip(problem.shape, full_padding(problem), strict=True))
    padded = dict(zip("mkn", sizes, strict=True))
    return tuple(padded.get(dim, 1) for dim in problem.bias or ())


def is_eligible(problem: Problem) -> bool:
    """Whether it has a padded dtype, no empty dim, and a static dim in every operand."""
    batch = ("batch",) if problem.op == "bmm" else ()
    operands = [(*batch, "m", "k"), (*batch, "k", "n")]
    if problem.bias is not None:
        operands.append(problem.bias)
    return (
        alignment(problem.dtype) is not None
        and 0 not in problem.shape
        and all(set(dims) - set(problem.dynamic) for dims in operands)
    )
