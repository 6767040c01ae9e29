"""The contract of a grouped matmul, scaled or not, checked from sizes, strides and dtypes alone.

A 3-D operand holds one matrix for each group. A 2-D one is split at `offs`: A by rows, B by
columns, and both along K where both are 2-D.
"""

from collections.abc import Iterator

from .operands import Tensor, dtype_name

_PITCH_BYTES = 16
_MX_SCALE = "float8_e8m0fnu"


def grouped_mm_violations(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: object = None,
) -> list[str]:
    """List the reasons why `torch.compile` would refuse this grouped matmul."""
    ranks = {"A": len(a.shape), "B": len(b.shape)}
    found = [f"{name} has {n} dims, not 2 or 3" for name, n in ranks.items() if n not in (2, 3)]
    if found:
        return found
    if (scale_a is None) != (scale_b is None):
        return ["only one operand has a scale"]
    scaled = scale_a is not None
    found = [
        *_check_matrix("A", a, scaled),
        *_check_matrix("B", b, scaled),
        *_check_groups(a, b, offs),
    ]
    if scale_a is not None and scale_b is not None:
        repeats = offs.shape[0] if offs is not None and offs.shape and _both_2d(a, b) else 1
        found += _check_scale("A", scale_a, (*a.shape[:-2], a.shape[-2] * repeats))
        found += _check_scale("B", scale_b, (*b.shape[:-2], b.shape[-1] * repeats))
        if dtype_name(scale_a.dtype) != dtype_name(scale_b.dtype):
            found.append("the two scales differ in dtype")
    if bias is not None:
        found.append("a grouped matmul takes no bias")
    if out_dtype is not None and dtype_name(out_dtype) != "bfloat16":
        found.append(f"the result is bfloat16, not {dtype_name(out_dtype)}")
    return found


def _both_2d(a: Tensor, b: Tensor) -> bool:
    return len(a.shape) == len(b.shape) == 2


def _check_matrix(name: str, matrix: Tensor, scaled: bool) -> Iterator[str]:
    dtype, itemsize = ("float8_e4m3fn", 1) if scaled else ("bfloat16", 2)
    if dtype_name(matrix.dtype) != dtype:
        yield f"{name} is {dtype_name(matrix.dtype)}, not {dtype}"
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    pitches = {}
    if down == 1 and across >= max(rows, 1):
        pitches["column"] = across
    elif across == 1 and down >= max(columns, 1):
        pitches["row"] = down
    orders = ["row" if name == "A" else "column"] if scaled else ["row", "column"]
    strides = f"{name} has strides {tuple(matrix.stride())}"
    if not pitches.keys() & orders:
        yield f"{strides}, and so is not {'-major or '.join(orders)}-major"
    for order, pitch in pitches.items():
        if pitch * itemsize % _PITCH_BYTES:
            yield f"{strides}: its {order}s must start a multiple of {_PITCH_BYTES} bytes apart"


def _check_groups(a: Tensor, b: Tensor, offs: Tensor | None) -> Iterator[str]:
    if not _both_2d(a, b) and a.shape[-1] != b.shape[-2]:
        yield f"A has {a.shape[-1]} columns, and B has {b.shape[-2]} rows"
    counts = [matrix.shape[0] for matrix in (a, b) if len(matrix.shape) == 3]
    if offs is None:
        if len(counts) < 2:
            yield "a 2-D operand needs offs"
    elif len(counts) == 2:
        yield "two 3-D operands take no offs"
    elif len(offs.shape) != 1 or dtype_name(offs.dtype) != "int32" or not offs.is_contiguous():
        yield "offs is not a contiguous 1-D tensor of int32"
    else:
        counts.append(offs.shape[0])
    if len(set(counts)) > 1:
        yield f"the numbers of groups differ: {counts[0]} and {counts[1]}"


def _check_scale(name: str, scale: Tensor, size: tuple[int, ...]) -> Iterator[str]:
    """Check a scale, but not the size of an MX one, which depends on the values of `offs`."""
    dtype = dtype_name(scale.dtype)
    if dtype not in ("float32", _MX_SCALE):
        yield f"the scale of {name} is {dtype}, not float32 or {_MX_SCALE}"
    if dtype == _MX_SCALE and len(scale.shape) != 2:
        yield f"the scale of {name} has {len(scale.shape)} dims, not 2"
    elif dtype != _MX_SCALE and tuple(scale.shape) != size:
        yield f"the scale of {name} has size {tuple(scale.shape)}, not {size}"
    elif scale.stride()[-1] != 1:
        yield f"the scale of {name} is not contiguous"
