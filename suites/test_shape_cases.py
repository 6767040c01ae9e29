"""Shape padding, case by case. Most of the shapes come from failures in PyTorch's history."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from .marks import ON_A_GPU
from .workloads import FORCED, TRITON_ONLY, check_values, tensors
from .workloads import Operand as T


@dataclass(frozen=True)
class Case:
    name: str
    fn: Callable
    operands: list[T]
    padding: tuple[int, int, int]
    dtype: torch.dtype = torch.float32


def mm_of_cat(top, bottom, weight):
    return torch.cat([top, bottom])[:, :111] @ weight


def scaled_addmm(bias, a, b):
    return torch.addmm(bias, a, b, alpha=2, beta=-3)


mm, bmm, addmm = torch.mm, torch.bmm, torch.addmm
BIASES = [(1, 1), (1, 6), (4, 1), (4, 6), (1,), (6,)]
# fmt: off
DYNAMIC_CASES = [
    Case("mm_dynamic_m", mm,
         [T((40, 49), (581, 1), dynamic=(0,)), T((49, 30), layout="transposed")], (0, 3, 2)),
    Case("mm_of_cat", mm_of_cat,
         [T((128, 129), dynamic=(0,)), T((40, 129), dynamic=(0,)), T((111, 100))], (0, 1, 0)),
    Case("mm_dynamic_n", mm, [T((20, 81)), T((81, 30), dynamic=(1,))], (0, 3, 0)),
    Case("mm_dynamic_k", mm, [T((21, 80), dynamic=(1,)), T((80, 30), dynamic=(0,))], (3, 0, 2)),
    Case("mm_all_dynamic", mm,
         [T((20, 81), dynamic=(0, 1)), T((81, 30), dynamic=(0, 1))], (0, 0, 0)),
    Case("bmm_dynamic_batch", bmm,
         [T((10, 128, 33), dynamic=(0,)), T((10, 33, 40), dynamic=(0,))], (0, 3, 0)),
    Case("bmm_dynamic_k", bmm,
         [T((10, 128, 40), dynamic=(2,)), T((10, 40, 41), dynamic=(1,))], (0, 0, 3)),
    Case("bmm_dynamic_batch_m", bmm,
         [T((10, 128, 40), dynamic=(0, 1)), T((10, 40, 41), dynamic=(0,))], (0, 0, 3)),
    Case("addmm_dynamic_m", addmm,
         [T((128, 40), dynamic=(0,)), T((128, 33), dynamic=(0,)), T((33, 40))], (0, 3, 0)),
    Case("addmm_dynamic_m_n", addmm,
         [T((128, 40), dynamic=(0, 1)), T((128, 33), dynamic=(0,)), T((33, 40), dynamic=(1,))],
         (0, 0, 0)),
]
STATIC_CASES = [
    Case("addmm_no_rows", addmm, [T((100,)), T((0, 10)), T((10, 100))], (0, 0, 0)),
    Case("mm_all_odd", mm, [T((5, 5)), T((5, 5))], (3, 3, 3)),
    Case("mm_float16", mm, [T((9, 11)), T((11, 13))], (7, 5, 3), torch.float16),
    Case("mm_bfloat16", mm, [T((9, 11)), T((11, 13))], (7, 5, 3), torch.bfloat16),
    Case("addmm_alpha_beta", scaled_addmm, [T((5, 7)), T((5, 6)), T((6, 7))], (3, 2, 1)),
    *(Case(f"addmm_bias_{'x'.join(map(str, size))}", addmm,
           [T(size), T((4, 5)), T((5, 6))], (0, 3, 2)) for size in BIASES),
]
# fmt: on


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@each(DYNAMIC_CASES + STATIC_CASES)
def test_forced(case, strided, inductor, padding_baseline):
    run = inductor(case.fn, *tensors(strided, case.operands, case.dtype), config=FORCED)

    padding_baseline.check(run)
    assert [matmul.padding for matmul in run.matmuls] == [case.padding]
    check_values(run, strided, case.operands, case.dtype)


@ON_A_GPU
@each(DYNAMIC_CASES)
def test_template_has_the_padded_sizes(case, strided, inductor):
    run = inductor(case.fn, *tensors(strided, case.operands), config=FORCED | TRITON_ONLY)

    (matmul,) = run.matmuls
    assert matmul.padding == case.padding
    (template,) = [kernel for kernel in run.code.kernels if "_tem_" in kernel.name]
    template.check("tl.dot(")
    for dim, size, extra in zip("mkn", matmul.shape, case.padding, strict=True):
        if dim not in matmul.dynamic:
            template.check(f"{dim.upper()} = {size + extra}")
    check_values(run, strided, case.operands)


def test_bmm_pads_each_operand_once(padmm_target, strided, inductor, padding_baseline):
    operands = [T((3, 6, 11)), T((3, 11, 9))]
    run = inductor(bmm, *tensors(strided, operands, torch.float16), config=FORCED)

    padding_baseline.check(run)
    assert [matmul.padding for matmul in run.matmuls] == [(2, 5, 7)]
    run.code.call.filecheck("""
        CHECK:      [[A:buf[0-9]+]] = empty_strided_{{[a-z]+}}((3, 8, 16),
        CHECK:      [[B:buf[0-9]+]] = empty_strided_{{[a-z]+}}((3, 16, 16),
        CHECK:      [[OUT:buf[0-9]+]] = empty_strided_{{[a-z]+}}((3, 8, 16),
        CHECK:      extern_kernels.bmm([[A]], [[B]], out=[[OUT]])
    """)
    if padmm_target.name != "cpu":  # there the two loops share one C++ function
        run.code.call.check_count(".run(", 2, until="extern_kernels.bmm(")
    check_values(run, strided, operands, torch.float16)


def test_free_padding_is_a_new_decision_on_the_same_plain_time(strided, inductor, padding_baseline):
    operands = [T((25, 25)), T((25, 25))]
    run = inductor(lambda a, b: (a @ b, (a + 1) @ b), *tensors(strided, operands), timings=(2, 1))

    padding_baseline.check(run)
    assert [matmul.reason for matmul in run.matmuls] == ["timed", "timed"]
    assert [matmul.free_padding for matmul in run.matmuls] == [(False, False), (True, False)]
    assert sorted(t.side for p in run.matmuls for t in p.trials) == ["padded", "padded", "plain"]
    check_values(run, strided, operands)


@pytest.mark.parametrize(("chunks", "free"), [(3, False), (2, True)])
def test_padding_a_long_cat_is_not_free(
    chunks, free, padmm_target, strided, inductor, padding_baseline
):
    side = 62 if padmm_target.name == "cpu" else 2046  # small enough to check values
    run = inductor(
        lambda weight, *parts: torch.cat(parts) @ weight,
        *tensors(strided, [T((side, side))] * (1 + chunks)),
        config={"max_pointwise_cat_inputs": 2},
        timings=(2, 1),
    )

    padding_baseline.check(run)
    (matmul,) = run.matmuls
    assert (matmul.reason, matmul.padded, matmul.free_padding) == ("timed", True, (free, False))
    if not padmm_target.simulated_gpu:
        run.assert_matches_eager()


@ON_A_GPU
def test_padded_template_is_still_named_mm(strided, inductor):
    operands = [T((16, 255)), T((255, 16))]
    config = {**FORCED, **TRITON_ONLY, "triton.descriptive_names": "original_aten"}
    run = inductor(mm, *tensors(strided, operands, torch.float16), config=config)

    assert [matmul.padding for matmul in run.matmuls] == [(0, 1, 0)]
    run.code.kernels.check("def triton_tem_fused_mm").check("K = 256")
    check_values(run, strided, operands, torch.float16)


def grouped_query_attention(mask, *halves):
    q, k, v = (torch.cat(halves[i : i + 2], dim=2) for i in (0, 2, 4))
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask, enable_gqa=True)


def test_autocast_does_not_reach_a_padded_bmm(padmm_target, strided, inductor, padding_baseline):
    fewer = 8 if padmm_target.name == "cpu" else 1  # small enough to check values
    heads = (32 // fewer, 8 // fewer, 8 // fewer)
    operands = [T((2, count, tokens, 128 // fewer)) for count in heads for tokens in (300, 249)]
    halves = tensors(strided, operands, requires_grad=True)
    mask = torch.ones(549, 549, dtype=torch.bool, device=padmm_target.device).tril()

    # This backend is the one made of bmm, which its forward pass runs in float32.
    with sdpa_kernel(SDPBackend.MATH), torch.autocast(padmm_target.device.type, torch.bfloat16):
        run = inductor(grouped_query_attention, mask, *halves, config=FORCED, backward=True)
        if not padmm_target.simulated_gpu:
            run.assert_matches_eager()
            assert all(half.grad.isfinite().all() for half in halves)

    padding_baseline.check(run)
    assert [(p.op, p.padded) for p in run.matmuls] == [("bmm", True)] * 6
    assert [p.dtype for p in run.matmuls] == [p.traced_dtype for p in run.matmuls]
    assert [p.dtype for p in run.matmuls[:2]] == [torch.float32] * 2
