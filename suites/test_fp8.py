"""Scaled fp8 matmuls: the contract, values and latency, and the copies that BLAS needs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch import bfloat16, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float16, float32

from pytest_padmm import assert_matches, scaled_mm_reference, scaled_mm_violations
from pytest_padmm._torch.ops import SCALED_MM_FUNCTION
from pytest_padmm.rules.operands import blas_copies, dtype_name
from pytest_padmm.tensors.fp8 import platform

from .marks import ON_A_GPU, WITH_FP8, each_workload, known_fault
from .twins import FP8_FAMILIES, linear_operands
from .workloads import TORCH, padded_fp8_matmul, scaled_matmul, tensors

SCALED_MM = SCALED_MM_FUNCTION.get()  # looked up here, where Dynamo does not trace it

M, K, N = 19, 64, 32


@dataclass(frozen=True)
class Variation:
    """A valid call with a few arguments changed, and the violation expected on an H100."""

    name: str
    violation: str | None
    changes: Callable  # takes `strided`, and returns the changed arguments

    def call(self, strided):
        operands = strided.scaled(
            (M, K, N), scaling="rowwise" if "rowwise" in self.name else "scalar"
        )
        return operands._asdict() | {"out_dtype": bfloat16} | self.changes(strided)


def a_of(strided, size=(M, K), dtype=float8_e4m3fn, **options):
    return {"a": strided(size, dtype=dtype, **options)}


def b_of(strided, size=(K, N), dtype=float8_e4m3fn, layout="transposed"):
    return {"b": strided(size, dtype=dtype, layout=layout)}


def bias_of(strided, dtype=bfloat16, length=N):
    return {"bias": strided((length,), dtype=dtype)}


def result(dtype):
    return {"out_dtype": dtype}


VARIATIONS = [
    Variation(*row)
    for row in [
        ("plain", None, lambda s: {}),
        ("one_row", None, lambda s: a_of(s, (1, K))),
        ("no_rows", None, lambda s: a_of(s, (0, K))),
        ("padded_rows", None, lambda s: a_of(s, layout="padded")),
        ("e5m2_by_e4m3", None, lambda s: a_of(s, dtype=float8_e5m2)),
        ("e4m3_by_e5m2", None, lambda s: b_of(s, dtype=float8_e5m2)),
        ("fp8_result", None, lambda s: result(None) | {"scale_result": s(())}),
        ("float32_result", None, lambda s: result(float32)),
        ("bias", None, bias_of),
        ("rowwise", None, lambda s: {}),
        ("rowwise_bias", None, bias_of),
        ("rowwise_float16", None, lambda s: result(float16)),
        ("rowwise_float32", None, lambda s: result(float32)),
        ("odd_k", "K is 56", lambda s: a_of(s, (M, 56)) | b_of(s, (56, N))),
        ("odd_n", "N is 24", lambda s: b_of(s, (K, 24))),
        ("unequal_k", "B has 48 rows", lambda s: b_of(s, (48, N))),
        ("batch", "A has 3 dims", lambda s: a_of(s, (2, M, K))),
        ("half_a", "A is float16", lambda s: a_of(s, dtype=float16)),
        (
            "fnuz",
            "A is float8_e4m3fnuz",
            lambda s: a_of(s, dtype=float8_e4m3fnuz) | b_of(s, dtype=float8_e4m3fnuz),
        ),
        (
            "e5m2_by_e5m2",
            "both float8_e5m2",
            lambda s: a_of(s, dtype=float8_e5m2) | b_of(s, dtype=float8_e5m2),
        ),
        ("column_major_a", "not row-major", lambda s: a_of(s, layout="transposed")),
        ("row_major_b", "not column-major", lambda s: b_of(s, layout="contiguous")),
        ("odd_pitch", "16 bytes apart", lambda s: a_of(s, stride=(K + 8, 1))),
        ("half_scale", "is float16, not float32", lambda s: {"scale_a": s((), dtype=float16)}),
        ("one_scalar_scale", "unless both are scalars", lambda s: {"scale_a": s((M, 1))}),
        ("rowwise_flat_scale", "must be (1, 32)", lambda s: {"scale_b": s((N,))}),
        (
            "rowwise_sliced_scale",
            "not contiguous",
            lambda s: {"scale_b": s((1, N), layout="sliced")},
        ),
        ("rowwise_fp8_result", "with row-wise scales", lambda s: result(None)),
        (
            "result_scales",
            "not a float32 scalar",
            lambda s: result(None) | {"scale_result": s((2,))},
        ),
        ("short_bias", "16 elements", lambda s: bias_of(s, length=16)),
        ("float32_bias", "the bias is float32", lambda s: bias_of(s, float32)),
        ("other_half_bias", "the bias is float16", lambda s: bias_of(s, float16)),
        ("bias_and_float32_result", "takes no bias", lambda s: bias_of(s) | result(float32)),
    ]
]


def matmul(a, b, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None):
    return SCALED_MM(a, b, scale_a, scale_b, bias, scale_result, out_dtype)


@pytest.mark.padmm(targets=["cpu", "cuda"])
def test_the_rule_names_each_violation(strided):
    for case in VARIATIONS:
        found = "; ".join(scaled_mm_violations(**case.call(strided)))
        assert case.violation in found if case.violation else not found, (case.name, found)


@WITH_FP8
@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize("case", VARIATIONS, ids=lambda case: case.name)
def test_torch_accepts_what_the_rule_does(case, way, request, gpu, strided, inductor):
    call = case.call(strided)
    violations = scaled_mm_violations(**call, platform=platform(gpu))
    try:
        output = inductor(matmul, kwargs=call).output if way == "compiled" else matmul(**call)
    except (RuntimeError, ValueError) as refusal:
        output, cause = None, refusal

    ignored = way == "compiled" and case.name == "result_scales"
    known_fault(request, 154807, ignored, strict=TORCH == (2, 11))
    assert (output is None) == bool(violations), violations or cause
    if output is not None:
        assert output.shape == (len(call["a"]), N)
        assert output.dtype == (call["out_dtype"] or call["a"].dtype)


@WITH_FP8
@pytest.mark.parametrize("scaling", ["scalar", "rowwise"])
@pytest.mark.parametrize("a_dtype", [float8_e4m3fn, float8_e5m2], ids=dtype_name)
def test_values(a_dtype, scaling, gpu, strided, inductor):
    def operands(values):
        made = strided.scaled(
            (139, 400, 144), dtype=(a_dtype, float8_e4m3fn), scaling=scaling, values=values
        )
        return *made, strided((144,), dtype=bfloat16, values=values)

    reference = functools.partial(scaled_mm_reference, out_dtype=bfloat16)
    run = inductor(scaled_matmul, *operands("normal"))
    assert [(each.op, each.backend) for each in run.matmuls] == [("scaled_mm", "aten")]
    run.assert_matches_eager(reference=reference)
    run.assert_matches_eager(reference=reference, args=operands("exact"), exact=True)


@WITH_FP8
@ON_A_GPU
def test_k_and_n_padded_to_16(strided, inductor):
    def reference(a, b, scale_a, scale_b):
        return scaled_mm_reference(a, b, scale_a, scale_b, out_dtype=bfloat16)

    a, b = tensors(strided, linear_operands(19, 57, 35), float8_e4m3fn, values="exact")
    scales = strided.scaled((16, 16, 16), values="exact")[2:]
    run = inductor(padded_fp8_matmul, a, b, *scales)

    assert [each.shape for each in run.matmuls] == [(19, 64, 48)]
    run.assert_matches_eager(reference=reference, exact=True)


@WITH_FP8
def test_no_terms_give_zeros_and_the_bias(request, gpu, strided):
    operands, bias = strided.scaled((M, 0, N)), strided((N,), dtype=bfloat16)
    assert torch.equal(scaled_matmul(*operands), bias.new_zeros(M, N))

    known_fault(request, "with K = 0 the bias is left out", True, strict=TORCH == (2, 11))
    assert torch.equal(scaled_matmul(*operands, bias), bias.expand(M, N))


@WITH_FP8
def test_an_fp8_result_takes_its_scale(request, gpu, strided):
    operands = strided.scaled((M, K, N), values="exact")
    assert_matches(matmul(*operands), scaled_mm_reference, *operands, exact=True)

    args = (*operands, None, strided(()).fill_(0.25))
    known_fault(request, 190449, True, strict=TORCH == (2, 11))
    assert_matches(matmul(*args), scaled_mm_reference, *args, exact=True)


@WITH_FP8
@each_workload(FP8_FAMILIES)
def test_against_bfloat16(case, strided, inductor, gate_twins):
    gate_twins(case, lambda workload: workload.build(strided, inductor))


def test_blas_copies_an_operand_when_the_rule_says(strided, gpu_benchmark):
    operands = [
        ((48, 64), (64, 1)),
        ((48, 64), (1, 48)),
        ((48, 64), (72, 1)),
        ((48, 64), (1, 56)),
        ((48, 64), (128, 2)),
        ((48, 64), (0, 1)),
        ((48, 64), (32, 1)),
        ((1, 64), (7, 1)),
        ((1, 64), (7, 2)),
    ]
    b, copied = strided((64, 32), dtype=float16), {}
    for size, stride in operands:
        a = strided(size, stride, layout="broadcast", dtype=float16)
        kernels = gpu_benchmark.time(torch.mm, a, b).kernels_us
        copied[size, stride] = any("elementwise_kernel" in name for name in kernels)

    assert copied == {operand: blas_copies(*operand) for operand in operands}
    assert set(copied.values()) == {False, True}
