"""Stride padding inside graphs: which buffers get it, which must not, and the values."""

import pytest
import torch
import torch.nn.functional as F

from .marks import ON_A_GPU, ON_HARDWARE
from .workloads import FORCED, TORCH, Operand, placeholders, tensors

TENSOR_WISE = F.ScalingType.TensorWise
EVERYTHING = {"padding_stride_threshold": 0}


def check_values(run):
    """Check values, except on a simulated GPU, which cannot model padded strides."""
    if not run.target.simulated_gpu:
        run.assert_matches_eager()


def test_an_intermediate_between_products(strided, inductor, padding_baseline):
    a, b = strided((2, 16, 2047)), strided((2047, 2047))
    run = inductor(lambda a, b: ((a @ b + 1) @ b).sum(), a, b, config=FORCED)

    padding_baseline.check(run)
    assert [buffer.stride for buffer in run.padded_buffers] == [(32768, 2048, 1)]
    check_values(run)


def test_no_intermediate_is_padded_without_shape_padding(strided, inductor, padding_baseline):
    a, b = strided((2, 16, 2047)), strided((2047, 2047))
    run = inductor(lambda a, b: (a @ b + 1) @ b, a, b, config={"shape_padding": False})

    padding_baseline.check(run)
    # Older versions pad the first matmul's result all the same.
    expected = [(2048, 1)] if TORCH < (2, 13) else []
    assert [buffer.stride for buffer in run.padded_buffers] == expected
    check_values(run)


def test_an_input_is_read_with_its_own_strides(strided, inductor):
    run = inductor(lambda x: x.sum(1), strided((16, 2047)), config={"pad_outputs": True})

    assert run.padded_buffers == []
    run.code.call.check("(16, 2047), (2047, 1)").check_not("2048")
    run.assert_matches_eager()


@pytest.mark.parametrize("bias", [False, True], ids=["no_bias", "bias"])
def test_softmax_reads_aligned_rows(bias, padmm_target, strided, inductor, padding_baseline):
    rows, width = (16, 8) if padmm_target.name == "cpu" else (8192, 768)  # a CPU checks values
    operands = [Operand((rows, width)), Operand((30523, width))]
    if bias:
        operands.append(Operand((30523,)))
    if padmm_target.simulated_gpu:
        operands = placeholders(padmm_target, operands, torch.float16, requires_grad=True)
    else:
        operands = tensors(strided, operands, torch.float16, requires_grad=True)
    labels = torch.arange(rows, device=padmm_target.device) * 3

    def loss(labels, x, *parameters):
        return F.cross_entropy(F.linear(x / 32, *parameters).float(), labels, reduction="sum")

    run = inductor(loss, labels, *operands, config=FORCED, backward=True)

    padding_baseline.check(run)
    assert run.matmuls[0].padding == (0, 0, 5)
    assert (30528, 1) in [buffer.stride for buffer in run.padded_buffers]
    kernels = [kernel for kernel in run.code.forward.kernels if "log_softmax" in kernel.name]
    kernels[0].check_regex(r"30528L?\*x0")
    check_values(run)


def one_head_attention(q, k, v):
    return (q @ k.transpose(-2, -1) / 4).softmax(-1) @ v


def test_attention_that_is_not_fused(strided, inductor):
    operands = tensors(strided, [Operand((2, 1, 4, 16))] * 3)
    run = inductor(one_head_attention, *operands, config={"pattern_matcher": False, **EVERYTHING})

    assert run.padded_buffers
    check_values(run)
    inductor(
        one_head_attention, *operands, config={"pattern_matcher": False}
    ).assert_matches_eager()


@pytest.mark.parametrize(
    "config", [{}, {"pad_outputs": True, **EVERYTHING}], ids=["usual", "padded"]
)
def test_a_view_that_splits_rows(config, strided, inductor):
    run = inductor(lambda x: (x + 1).view(3, 3, 3), strided((3, 9)), config=config)

    assert bool(run.padded_buffers) == bool(config)
    check_values(run)
    assert run.output.shape == (3, 3, 3)


@ON_HARDWARE
def test_a_convolution_of_an_input_with_padded_strides(padmm_target, strided, inductor):
    channels, height = (128, 640) if padmm_target.is_real_gpu else (4, 6)  # small for a CPU
    size = (1, channels, height, 959)
    weight = strided((channels // 2, channels, 3, 3), values="exact")
    plain, padded = (
        inductor(F.conv2d, strided(size, layout=layout, values="exact", seed=1), weight)
        for layout in ("contiguous", "padded")
    )
    assert torch.equal(plain.output, padded.output)
    padded.assert_matches_eager(exact=False)


@pytest.mark.padmm(targets=["sm_90", "sm_80", "sm_100"])
def test_the_code_of_that_convolution_reads_the_padded_strides(inductor):
    x = torch.empty(1, 128, 640, 960)[..., :959]
    run = inductor(F.conv2d, x, torch.empty(64, 128, 3, 3))

    run.code.call.check("(1, 128, 640, 959), (78643200, 614400, 960, 1)").check("convolution(")
    run.code.kernels[0].check("960*")


def test_the_input_of_a_convolution_is_not_padded(strided, inductor, padding_baseline):
    def fn(x, weight):
        y = x.softmax(1)  # with two readers it gets a buffer, which the second would like padded
        return F.conv2d(y, weight).sum() + y.flip(0).sum(1).sum()

    x, weight = strided((2, 4, 35, 37)), strided((4, 4, 1, 1))
    run = inductor(fn, x, weight, config={"layout_optimization": False})

    padding_baseline.check(run)
    if run.target.name != "cpu":  # there softmax has a scratch buffer of the same size
        assert run.padded_buffers == []
    run.code.call.check("(2, 4, 35, 37), (5180, 1295, 37, 1), torch.float32").check("convolution(")
    check_values(run)


@ON_A_GPU
@pytest.mark.padmm(capability=(8, 9))
def test_the_input_of_a_scaled_product_is_not_padded(padmm_target, strided, inductor):
    if padmm_target.simulated_gpu and TORCH < (2, 12):
        pytest.skip("torch 2.11 cannot trace scaled_mm for tensors on the CPU")

    def fn(x, weight, scale):
        x = (x * 2).to(torch.float8_e4m3fn)
        return F.scaled_mm(x, weight, scale, TENSOR_WISE, scale, TENSOR_WISE)

    weight = strided((1040, 16), layout="transposed", dtype=torch.float8_e4m3fn)
    run = inductor(fn, strided((16, 1040)), weight, strided(()).abs())

    assert run.padded_buffers == []
    run.code.call.check("(16, 1040), (1040, 1), torch.float8_e4m3fn")


def test_the_input_of_a_users_triton_kernel_is_not_padded(gpu, strided, inductor):
    from .kernels import doubled

    run = inductor(lambda x: doubled(x.sin()).sum(1), strided((16, 2047)))

    assert run.padded_buffers == []
    run.assert_matches_eager(reference=lambda x: (2 * x.sin()).sum(1))
