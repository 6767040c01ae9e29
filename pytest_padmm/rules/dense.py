"""The contract of `mm`, `addmm`, `bmm` and `baddbmm`, with or without `out_dtype`."""

from .operands import Tensor, dtype_name


def matmul_violations(
    a: Tensor, b: Tensor, bias: Tensor | None = None, out_dtype: object = None
) -> list[str]:
    """List the reasons why a GPU would refuse this matmul. Any strides are valid."""
    if len(a.shape) != len(b.shape) or len(a.shape) not in (2, 3):
        return [f"A has {len(a.shape)} dims and B has {len(b.shape)}, not both 2 or both 3"]
    dtype, result = dtype_name(a.dtype), dtype_name(out_dtype or a.dtype)
    size, found = (*a.shape[:-1], b.shape[-1]), []
    if a.shape[-1] != b.shape[-2]:
        found.append(f"A has {a.shape[-1]} columns, and B has {b.shape[-2]} rows")
    if tuple(a.shape[:-2]) != tuple(b.shape[:-2]):
        found.append(f"A has a batch of {a.shape[0]}, and B of {b.shape[0]}")
    if dtype != dtype_name(b.dtype):
        found.append(f"A is {dtype}, and B is {dtype_name(b.dtype)}")
    if result != dtype and not (result == "float32" and dtype in ("float16", "bfloat16")):
        found.append(f"the result cannot be {result}: only a half type widens, to float32")
    if bias is not None:
        dims = zip(bias.shape[::-1], size[::-1], strict=False)
        if len(bias.shape) > len(size) or any(own not in (1, wanted) for own, wanted in dims):
            found.append(f"the bias of size {tuple(bias.shape)} does not broadcast to {size}")
        if dtype_name(bias.dtype) not in (dtype, result):
            found.append(f"the bias is {dtype_name(bias.dtype)}, not {result}")
    return found
