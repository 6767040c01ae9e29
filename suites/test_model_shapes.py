"""Matmuls from real models: decisions, latency and values, as far as the target can tell."""

import pytest
import torch

from pytest_padmm.rules.operands import dtype_name
from pytest_padmm.rules.shapes import Problem, full_padding

from .workloads import (
    FORCED,
    MODEL_MATMULS,
    Multiplication,
    check_values,
    multiply_all,
    operands_of,
    placeholders,
    tensors,
    tf32,
)

each_matmul = pytest.mark.parametrize("matmul", MODEL_MATMULS, ids=lambda matmul: matmul.name)


def problem(matmul):
    return Problem("mm", (matmul.m, matmul.k, matmul.n), dtype_name(matmul.dtype))


@pytest.mark.padmm(memory_gb=16)
@each_matmul
def test_model_product(matmul, strided, inductor, padding_baseline, gpu_benchmark):
    with tf32():
        run = inductor(torch.mm, *tensors(strided, matmul.operands, matmul.dtype))
        assert [each.shape for each in run.matmuls] == [problem(matmul).shape]
        padding_baseline.check(run)
        gpu_benchmark(run)
        check_values(run, strided, matmul.operands, matmul.dtype)


@pytest.mark.padmm(targets=["sm_90", "sm_80", "sm_100"])
@each_matmul
def test_decision_and_code(matmul, padmm_target, inductor, padding_baseline):
    operands = placeholders(padmm_target, matmul.operands, matmul.dtype)
    with tf32():
        padding_baseline.check(inductor(torch.mm, *operands))
        run = inductor(torch.mm, *operands, config=FORCED)

    padding = full_padding(problem(matmul))
    assert any(padding)
    assert [each.padding for each in run.matmuls] == [padding]
    operands_padded = [any(padding[:2]), any(padding[1:])].count(True)
    m, _, n = map(sum, zip(problem(matmul).shape, padding, strict=True))
    run.code.call.filecheck(f"""
        CHECK-COUNT-{operands_padded}: .run(
        CHECK: [[OUT:buf[0-9]+]] = empty_strided_cuda(({m}, {n}), ({n}, 1), {matmul.dtype})
        CHECK: extern_kernels.mm({{{{.*}}}}, out=[[OUT]])
        CHECK-NOT: extern_kernels.
    """)


@pytest.mark.padmm(targets=["cpu"])
def test_values_of_small_twins(strided, rewritten):
    twins = [Multiplication(problem(p.twin()), (None, p.b_layout)) for p in MODEL_MATMULS]
    run = rewritten(multiply_all, operands_of(twins, strided), config=FORCED)

    wanted = {
        each.name: full_padding(problem(p)) for each, p in zip(twins, MODEL_MATMULS, strict=True)
    }
    assert dict(zip(run.output, (each.padding for each in run.matmuls), strict=True)) == wanted
    run.assert_matches_eager()
    run.assert_matches_eager(args=[operands_of(twins, strided, values="exact")], exact=True)
