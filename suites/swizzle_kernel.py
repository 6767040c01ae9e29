"""Both swizzled matmuls in Triton, reading the layout directly."""

import torch
import triton
import triton.language as tl

from pytest_padmm import scaled_mm_violations
from pytest_padmm.rules.swizzle import lane, padded_size
from pytest_padmm.tensors.fp8 import platform

SMALL = {"BLOCK_M": 32, "BLOCK_N": 32, "BLOCK_K": 32}
# Tall tiles win, since they read the scattered lanes of B least often.
CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in [(256, 128, 64, 8, 4), (64, 128, 64, 4, 3), (64, 64, 32, 4, 3)]
]


@triton.jit
def tile_of(matrix, rows, terms, row_step, term_step, LANE: tl.constexpr):
    """Return pointers to a tile of an operand with rows along M or N. LANE is 0 if unswizzled."""
    rows, terms = rows.to(tl.int64)[:, None], terms[None, :]
    if LANE:
        blocks = rows // 16 * 16 * row_step + terms // LANE * 16 * LANE
        return matrix + blocks + rows % 16 * LANE + terms % LANE
    else:
        return matrix + rows * row_step + terms * term_step


@triton.jit
def matmul(
    a, b, out, scale_a, scale_b, bias, scale_result, M, N, K, a_row, a_term, b_row, b_term,
    A_LANE: tl.constexpr, B_LANE: tl.constexpr, ROWWISE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs go down a column of tiles, and so share a tile of B in the cache.
    down = tl.cdiv(M, BLOCK_M)
    rows = tl.program_id(0) % down * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(0) // down * BLOCK_N + tl.arange(0, BLOCK_N)
    terms = tl.arange(0, BLOCK_K)
    left = tile_of(a, rows, terms, a_row, a_term, A_LANE)
    right = tile_of(b, columns, terms, b_row, b_term, B_LANE)

    total = tl.zeros(
        (BLOCK_M, BLOCK_N), tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    )
    for done in range(0, K, BLOCK_K):
        inside = terms[None, :] < K - done
        x = tl.load(left, inside & (rows[:, None] < M), 0.0)
        y = tl.load(right, inside & (columns[:, None] < N), 0.0)
        total = tl.dot(x, y.T, total, input_precision="ieee", out_dtype=total.dtype)
        left += BLOCK_K * (16 if A_LANE else a_term)
        right += BLOCK_K * (16 if B_LANE else b_term)

    if scale_a is not None:
        total *= tl.load(scale_a + rows * ROWWISE, rows < M)[:, None]
        total *= tl.load(scale_b + columns * ROWWISE, columns < N)[None, :]
    if bias is not None:
        total += tl.load(bias + columns, columns < N)[None, :].to(tl.float32)
    if scale_result is not None:
        total *= tl.load(scale_result)
    places = out + rows.to(tl.int64)[:, None] * N + columns[None, :]
    tl.store(places, total.to(out.dtype.element_ty), (rows[:, None] < M) & (columns[None, :] < N))


tuned_matmul = triton.autotune(CONFIGS, key=["M", "N", "K", "A_LANE", "B_LANE"])(matmul)


def swizzle_mm(a, b, a_is_swizzled, b_is_swizzled):
    if a.dtype != b.dtype or a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply {a.dtype} {a.shape} by {b.dtype} {b.shape}")
    return launch(a, b, a_is_swizzled, b_is_swizzled, a.dtype)


def swizzle_scaled_mm(
    a, b, a_is_swizzled, b_is_swizzled, scale_a, scale_b, bias, scale_result, out_dtype
):
    call = (a, b, scale_a, scale_b, bias, scale_result, out_dtype)
    if faults := scaled_mm_violations(*call, platform=platform(a.device)):
        raise ValueError("; ".join(faults))
    dtype = out_dtype or a.dtype
    bias = None if bias is None else bias.contiguous()
    epilogue = (scale_a, scale_b, bias, scale_result if dtype.itemsize == 1 else None)
    return launch(a, b, a_is_swizzled, b_is_swizzled, dtype, epilogue)


def launch(a, b, a_is_swizzled, b_is_swizzled, dtype, epilogue=(None,) * 4):
    (m, k), n = a.shape, b.shape[1]
    lanes = [lane_of(a) if a_is_swizzled else 0, lane_of(b.t()) if b_is_swizzled else 0]
    rowwise = int(epilogue[1] is not None and epilogue[1].numel() > 1)
    out = torch.empty(m, n, dtype=dtype, device=a.device)
    args = (a, b, out, *epilogue, m, n, k, *a.stride(), *b.t().stride(), *lanes, rowwise)

    def grid(config):
        return (triton.cdiv(m, config["BLOCK_M"]) * triton.cdiv(n, config["BLOCK_N"]),)

    if a.itemsize <= 2 and min(m, n) >= 256:
        tuned_matmul[grid](*args)
    elif out.numel():
        matmul[grid](*args, **SMALL)
    return out


def lane_of(packed):
    if packed.shape != padded_size(packed.shape, packed.itemsize) or not packed.is_contiguous():
        raise ValueError(f"a tensor of size {tuple(packed.shape)} is not a swizzled one")
    return lane(packed.itemsize)
