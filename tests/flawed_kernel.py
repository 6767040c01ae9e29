"""A tuned kernel with one of three flaws in its middle config."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64, 128)], key=[])
@triton.jit(do_not_specialize=["count", "flaw"])
def negate(source, result, count, flaw, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    flaw = flaw * (BLOCK == 64)
    values = -tl.load(source + places, places < count, 0.0) + (flaw == 1)
    end = tl.where(flaw == 3, count // BLOCK * BLOCK, count + (flaw == 2))
    tl.store(result + places, values, places < end)


def negated(x, flaw, kernel=negate):
    result = torch.empty_like(x)
    kernel[lambda config: (triton.cdiv(len(x), config["BLOCK"]),)](x, result, len(x), flaw)
    return result
