"""The conformance suite passes a plain implementation, and fails each broken one."""

import pytest
import torch

from pytest_padmm import scaled_operands, swizzle, unswizzle
from pytest_padmm.rules.scaled import scaled_mm_violations

MODULE = """
import types, pytest, torch
from pytest_padmm import scaled_mm_reference, scaled_mm_violations, unswizzle
from pytest_padmm.conformance import SwizzleConformance

def plain(a, b, a_is_swizzled, b_is_swizzled):
    a = unswizzle(a, a.shape) if a_is_swizzled else a
    return a, unswizzle(b.t(), b.t().shape).t() if b_is_swizzled else b

def mm(*args):
    return torch.mm(*plain(*args))

def scaled(a, b, a_is_swizzled, b_is_swizzled, scale_a, scale_b, bias, scale_result, dtype):
    if scaled_mm_violations(a, b, scale_a, scale_b, bias, scale_result, dtype):
        raise ValueError
    a, b = plain(a, b, a_is_swizzled, b_is_swizzled)
    return scaled_mm_reference(a, b, scale_a, scale_b, bias, scale_result, dtype)

class TestMine(SwizzleConformance):
    @pytest.fixture
    def ops(self):
        return types.SimpleNamespace(swizzle_mm=mm, swizzle_scaled_mm=scaled)
"""


def test_a_plain_implementation_conforms(project):
    project.write(test_a=MODULE)
    project.run().assert_outcomes(passed=36)


@pytest.mark.parametrize(
    ("old", "new", "test"),
    [
        ("if a_is_swizzled else a", "if False else a", "test_mm and float16-a"),
        ("unswizzle(b.t(), b.t().shape).t()", "b", "test_scaled_mm and scalar-False-b"),
        ("mm(*plain(*args))", "mm(*plain(*args)).half().to(args[0].dtype)", "wide_types"),
        (
            "reference(a, b, scale_a, scale_b,",
            "reference(a, b, scale_a, scale_b.flatten()[0],",
            "rowwise",
        ),
        ("bias, scale_result, dtype)\n\n", "bias, None, dtype)\n\n", "result_types"),
        (
            "bias, scale_result, dtype)\n\n",
            "bias if a.shape[1] else None, None, dtype)\n\n",
            "no_terms",
        ),
        ("raise ValueError", "return None", "refuses_what"),
    ],
)
def test_a_broken_one_does_not(old, new, test, project):
    assert old in MODULE
    project.write(test_a=MODULE.replace(old, new))
    assert project.run("-x", "-k", test).parseoutcomes()["failed"] == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: swizzle(torch.ones(3, 3)), "1 or 2 bytes"),
        (lambda: swizzle(torch.ones(3).half()), "expected a matrix"),
        (lambda: unswizzle(torch.ones(16, 32).half(), (17, 33)), r"is swizzled to \(32, 64\)"),
        (lambda: unswizzle(torch.ones(16, 32).half(), (-1, 3)), "rows and columns"),
        (lambda: scaled_operands((4, 20, 16)), "K is 20, not a multiple of 16"),
        (lambda: scaled_operands((4, 16, 16), dtype=torch.float16), "A is float16"),
        (lambda: scaled_operands((4, 16, 16), scaling="block"), "scalar, rowwise, blockwise"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz], ids=str)
def test_fnuz_operands_are_valid_on_their_gpus_alone(dtype):
    operands = scaled_operands((3, 16, 16), dtype=dtype, scaling="scalar")
    assert scaled_mm_violations(*operands, platform="gfx942") == []
    assert len(scaled_mm_violations(*operands)) == 2
    assert operands.a.float().isfinite().all()


def test_rocm_takes_row_wise_scales_only_with_e4m3_and_bfloat16():
    types = (torch.float8_e4m3fn, torch.float8_e5m2)
    operands = scaled_operands((3, 16, 16), dtype=types, scaling="rowwise")
    assert scaled_mm_violations(*operands, out_dtype=torch.float16, platform="rocm") == [
        "with row-wise scales the result is bfloat16, not float16",
        "with row-wise scales B is e4m3, not float8_e5m2",
    ]


@pytest.mark.parametrize("values", ["normal", "exact"])
def test_scales_are_uneven(values):
    _, _, scale_a, scale_b = scaled_operands((16, 16, 16), scaling="rowwise", values=values)
    assert scale_a.max() < 1 < scale_b.min()
    assert scale_a.flatten().diff().all()
    assert scale_b.flatten().diff().all()
