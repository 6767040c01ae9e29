"""Hand-written Triton kernels that the suites compile around."""

import torch
import triton
import triton.language as tl


@triton.jit
def _double(source, result, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    tl.store(result + places, 2 * tl.load(source + places, mask=inside), mask=inside)


def doubled(x):
    """Return `2 * x`. Like most such kernels, this one assumes that `x` is dense."""
    result = torch.empty_like(x)
    _double[(triton.cdiv(x.numel(), 1024),)](x, result, x.numel(), BLOCK=1024)
    return result
