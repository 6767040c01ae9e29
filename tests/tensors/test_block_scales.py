"""Block-wise and MX scales: the factory, the contract and the reference."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16

from pytest_padmm import (
    assert_guards_intact,
    assert_matches,
    scaled_mm_reference,
    scaled_mm_violations,
    scaled_operands,
)
from pytest_padmm.rules.scalings import RECIPES, SCALINGS
from pytest_padmm.tensors import scales
from pytest_padmm.values.float64 import Float64

BLOCKWISE = ["blockwise", "blockwise_1d", "blockwise_swapped"]
BLOCKS = [*BLOCKWISE, "mxfp8", "mxfp4", "nvfp4"]
SHAPE = (200, 384, 272)


def second_op(scaling, a, b, scale_a, scale_b):
    left, right = (F.ScalingType(RECIPES.index(each)) for each in SCALINGS[scaling])
    swizzle = None if scaling in BLOCKWISE else F.SwizzleType.SWIZZLE_32_4_4
    return F.scaled_mm(a, b, scale_a, left, scale_b, right, swizzle, swizzle)


def on_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


@pytest.mark.parametrize("scaling", BLOCKS)
def test_both_ops_have_one_reference_that_sees_a_misread_scale(scaling):
    first, second = (scaled_operands(SHAPE, scaling=scaling, seed=0, v2=v2) for v2 in (False, True))
    assert_guards_intact(*first, *second)
    with Float64().promoting():
        exact = second_op(scaling, *second)
    assert torch.equal(scaled_mm_reference(*second, out_dtype=torch.float64, v2=True), exact)

    reference = functools.partial(scaled_mm_reference, out_dtype=bfloat16)
    assert_matches(reference(*first), reference, *first)
    misread = first._replace(scale_a=first.scale_a.float().roll(1, -1).to(first.scale_a.dtype))
    with pytest.raises(AssertionError, match="output is wrong"):
        assert_matches(reference(*misread), reference, *first)


@pytest.mark.parametrize("v2", [False, True])
def test_each_block_takes_its_own_scale(v2):
    a, b, scale_a, scale_b = operands = scaled_operands(SHAPE, scaling="blockwise", v2=v2)
    expected = torch.zeros(200, 272, dtype=torch.float64)
    for block in range(3):
        terms = slice(128 * block, 128 * block + 128)
        factors = scale_a[:, block, None].double() * scale_b[block, torch.arange(272) // 128]
        expected += a[:, terms].double() @ b[terms].double() * factors
    found = scaled_mm_reference(*operands, out_dtype=torch.float64, v2=v2)
    torch.testing.assert_close(found, expected)


def test_the_layouts_of_swizzled_scales_and_of_fp4():
    offsets = scales.swizzled_offsets(200, 6, "cpu")
    places = {(0, 3): 3, (32, 0): 4, (1, 0): 16, (127, 3): 511, (0, 4): 512, (128, 0): 1024}
    assert {place: int(offsets[place]) for place in places} == places

    numbers = torch.tensor([[0.5, -6, 0, 1.5]], dtype=torch.float64)
    assert (packed := scales.pack_fp4(numbers)).tolist() == [[0xF1, 0x30]]
    assert torch.equal(scales.to_float64(packed.view(torch.float4_e2m1fn_x2)), numbers)


@pytest.mark.parametrize("scaling", BLOCKS)
def test_torchs_tracer_takes_what_the_contract_does(scaling):
    if scaling == "mxfp4" and torch.__version__ < "2.12":
        pytest.skip("this torch's tracer counts a packed pair as one element")
    a, b, scale_a, scale_b = map(on_meta, scaled_operands((200, 512, 272), scaling=scaling))
    trace = functools.partial(torch._scaled_mm, a, b, out_dtype=bfloat16)
    assert scaled_mm_violations(a, b, scale_a, scale_b, out_dtype=bfloat16) == []
    assert trace(scale_a, scale_b).shape == (200, 272)

    for wrong in (scale_a[1:], scale_a.half()):
        assert scaled_mm_violations(a, b, wrong, scale_b, out_dtype=bfloat16)
        with pytest.raises(RuntimeError):
            trace(wrong, scale_b)


@pytest.mark.parametrize(
    ("scaling", "change", "words"),
    [
        ("blockwise", lambda o: {"scale_a": o.scale_a.contiguous()}, "(3, 1), not (1, 200)"),
        ("blockwise", lambda o: {"scale_a": o.scale_a[:, 1:]}, "sizes (200, 3) and (3, 3)"),
        ("blockwise", lambda o: {"platform": "rocm"}, "rocm has no blockwise scales"),
        ("mxfp8", lambda o: {"scale_a": o.scale_a[:2400]}, "has 2400 elements, not 3072"),
        ("mxfp8", lambda o: {"out_dtype": None}, "with mxfp8 scales the result is"),
        ("nvfp4", lambda o: {"a": o.a.view(torch.float8_e4m3fn)}, "not float4_e2m1fn_x2"),
    ],
)
def test_the_contract_names_each_violation(scaling, change, words):
    operands = scaled_operands(SHAPE, scaling=scaling)
    call = operands._asdict() | {"out_dtype": bfloat16} | change(operands)
    assert words in "; ".join(scaled_mm_violations(**call))


def test_scales_that_fit_nothing_are_refused():
    a, b, scale_a, scale_b = scaled_operands(SHAPE, scaling="blockwise")
    with pytest.raises(ValueError, match="fit no scaling"):
        scaled_mm_reference(a, b, scale_a[:, 1:], scale_b)
    with pytest.raises(ValueError, match="give no dtype"):
        scaled_operands(SHAPE, scaling="nvfp4", dtype=torch.float8_e4m3fn)


@pytest.mark.parametrize("scaling", BLOCKWISE)
def test_hopper_computes_the_reference(scaling, gpu, padmm_target, strided):
    if padmm_target.capability != (9, 0) or float(torch.version.cuda) < 12.9:
        pytest.skip("block-wise scales need compute capability 9.0 and CUDA 12.9")
    first = functools.partial(torch._scaled_mm, out_dtype=bfloat16)
    for v2, op in enumerate([first, functools.partial(second_op, scaling)]):
        operands = strided.scaled((256, 512, 384), scaling=scaling, values="exact", v2=bool(v2))
        reference = functools.partial(scaled_mm_reference, out_dtype=bfloat16, v2=bool(v2))
        assert_matches(op(*operands), reference, *operands, exact=True)
