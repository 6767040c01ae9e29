"""Faults that people have reported. Those in a supported torch are strict expected failures."""

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16

from pytest_padmm import assert_matches

from .marks import ON_A_GPU, ON_HARDWARE, known_fault
from .workloads import (
    FORCED,
    OPS,
    TORCH,
    TRITON_ONLY,
    Operand,
    operand_sizes,
    scaled_matmul,
    tensors,
)

ON_THE_CPU = pytest.mark.padmm(targets=["cpu"])


@pytest.mark.parametrize("backward", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize(
    "op", ["mm", *(pytest.param(op, marks=ON_A_GPU) for op in ("addmm", "bmm"))]
)
def test_padded_strides_do_not_escape(op, backward, request, strided, inductor):
    sizes = operand_sizes(op, 3, 5, 2, batch=2)
    operands = tensors(strided, map(Operand, sizes), requires_grad=backward)
    run = inductor(OPS[op], *operands, config=FORCED, backward=backward)
    assert run.matmuls[0].padding == (1, 3, 2)
    run.assert_matches_eager()

    known_fault(request, 177546, TORCH <= (2, 16))
    run.assert_matches_eager(check_stride=True)


@ON_THE_CPU
def test_a_view_by_strides_reads_the_unpadded_result(request, strided, inductor):
    def fn(a, b):
        return (a @ b).as_strided((4, 4), (5, 1)) + 1

    run = inductor(fn, strided((8, 13)), strided((13, 5)), config=FORCED)
    assert run.matmuls[0].padding == (0, 3, 3)

    known_fault(request, "as_strided reads the padded result", True, strict=TORCH <= (2, 16))
    run.assert_matches_eager()


@ON_THE_CPU
def test_the_gradient_of_a_maximum_finds_its_element(request, strided, inductor):
    operands = tensors(strided, map(Operand, [(16, 48), (48, 32)]), bfloat16, requires_grad=True)
    run = inductor(lambda a, b: (a @ b * 0.3).amax(-1), *operands, backward=True)

    known_fault(request, "the gradients are NaN", True, strict=TORCH <= (2, 16))
    run.assert_matches_eager()


@ON_THE_CPU
def test_two_outputs_do_not_come_to_share_memory(request, strided, inductor):
    run = inductor(lambda a, b: (y := a @ b, y + 0), strided((16, 48)), strided((48, 32)))
    run.assert_matches_eager()

    known_fault(request, 197893, TORCH >= (2, 14), strict=TORCH <= (2, 16))
    run.assert_matches_eager(check_stride=True)


@ON_THE_CPU
def test_a_branchs_backward_pass_leaves_its_gradient_alone(request, strided, inductor):
    def fn(a, b):
        return torch.cond(a.square().sum() < 0, torch.mm, lambda a, b: (a @ b).sin(), (a, b))

    operands = (strided(size, requires_grad=True) for size in [(16, 48), (48, 32)])
    run = inductor(fn, *operands, backward=True)

    known_fault(request, "the gradient is overwritten", TORCH <= (2, 14))
    run.assert_matches_eager()


@ON_HARDWARE
def test_a_padded_buffer_is_read_with_its_padded_strides(request, strided, inductor):
    def fn(x):
        return F.adaptive_avg_pool2d(x, 7).flatten(1).sum(1)

    run = inductor(fn, strided((2, 33, 8, 8), dtype=torch.float64))
    # From 2.13 the flatten pins the buffer's strides before they can be padded.
    assert run.considered_stride_padding or TORCH >= (2, 13)

    known_fault(request, 180848, TORCH < (2, 13))
    run.assert_matches_eager()


def decoder_stage(x, temporal, spatial):
    """Shuffle with indices from a buffer whose layout the last convolution then changes."""
    frame = F.interpolate(F.conv3d(x, temporal, padding=1), scale_factor=(1, 2, 2))[:, :, 0]
    normalized = frame * (frame.square().mean(1, keepdim=True) + 1).rsqrt()
    # With this many reads, the result gets a buffer of its own.
    mixed = normalized + frame.flip(1) + frame.flip(2) + frame.flip(3)
    return F.channel_shuffle(mixed, 2) + F.conv2d(mixed, spatial, padding=1)


@ON_HARDWARE
def test_a_decoder_gives_the_same_result_twice(request, strided, inductor):
    weights = [strided(size).div_(20) for size in [(16, 16, 3, 3, 3), (16, 16, 3, 3)]]
    config = {"force_layout_optimization": True}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        run = inductor(decoder_stage, strided((1, 16, 1, 46, 46)), *weights, config=config)
        assert run.considered_stride_padding

        known_fault(request, 194281, TORCH < (2, 13))
        run.assert_matches_eager()


def test_padding_under_autocast_keeps_a_float32_product(padmm_target, strided, inductor):
    kind = padmm_target.device.type

    def fn(a, b, weight):
        with torch.autocast(kind, enabled=False):
            scores = torch.bmm(a, b)
        return scores, scores @ weight

    sizes = [(2, 549, 16), (2, 16, 8), (8, 7)]
    operands = tensors(strided, map(Operand, sizes), requires_grad=True)
    with torch.autocast(kind, torch.bfloat16):
        run = inductor(fn, *operands, config=FORCED, backward=True)

    assert [(p.dtype, p.padding) for p in run.matmuls[:2]] == [
        (torch.float32, (3, 0, 0)),
        (torch.bfloat16, (6, 0, 1)),
    ]
    assert [matmul for matmul in run.matmuls if matmul.dtype != matmul.traced_dtype] == []
    run.assert_matches_eager()
    assert all(operand.grad.isfinite().all() for operand in operands)


@pytest.mark.parametrize("bias", [(1, 4), (4,), (1,)], ids=str)
def test_a_broadcast_bias_is_not_padded(bias, strided, inductor):
    operands = tensors(strided, map(Operand, [(1, 3, 4), (4, 4), bias]))
    run = inductor(F.linear, *operands, config=FORCED)

    assert [matmul.padding for matmul in run.matmuls] == [(1, 0, 0)]
    run.assert_matches_eager()


def test_an_intermediate_is_padded_when_the_product_is_returned(strided, inductor):
    a, b = strided((2, 16, 2047)), strided((2047, 2047))
    run = inductor(lambda a, b: (a @ b + 1) @ b, a, b, config=FORCED)
    assert [matmul.padding for matmul in run.matmuls] == [(0, 1, 1)] * 2
    assert (32768, 2048, 1) in [buffer.stride for buffer in run.padded_buffers]


@pytest.mark.padmm(memory_gb=24, nightly=True)
def test_a_template_reads_a_large_padded_operand(gpu, strided, inductor):
    a = strided((50257, 32768), (1, 50304), dtype=torch.bfloat16, values="exact")
    b = strided((32768, 768), dtype=torch.bfloat16, values="exact")
    run = inductor(torch.mm, a, b, config={**TRITON_ONLY, "shape_padding": False})

    assert run.matmuls[0].backend == "template"
    for rows in torch.arange(len(a), device=gpu).split(8192):  # float64 of all is 13 GB
        assert_matches(run.output[rows], torch.mm, a[rows], b, exact=True)


@pytest.mark.padmm(capability=(9, 0))
def test_every_candidate_reads_scalar_scales(gpu, strided, inductor):
    config = {"max_autotune": True, "triton.enable_persistent_tma_matmul": True}
    config["test_configs.max_mm_configs"] = 2
    run = inductor(scaled_matmul, *strided.scaled((16, 32, 32)), config=config, candidate=0)

    (matmul,) = run.matmuls
    assert {"aten", "template", "persistent"} == {each.backend for each in matmul.candidates}
    assert run.assert_every_candidate(odd_sizes=False) == len(matmul.candidates)
