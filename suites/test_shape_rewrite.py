"""The values of the padded graph, and the code that a GPU gets for it."""

import re

import pytest
import torch

from pytest_padmm.rules.shapes import Problem, padded_bias

from .marks import ON_A_GPU, ON_HARDWARE
from .workloads import FORCED, OPS, TRITON_ONLY, Multiplication, multiply_all, operands_of

BIASES = [("n",), ("1",), ("m", "n"), ("1", "n"), ("m", "1"), ("1", "1")]
SCALES = [(1, 1), (2, 1), (1, -3), (0.5, 4), (-2, 0), (0, 3)]


@ON_HARDWARE
@pytest.mark.parametrize("backward", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_alpha_and_beta_survive(dtype, backward, strided, rewritten):
    def fn(bias, a, b):
        return {f"alpha {x}, beta {y}": torch.addmm(bias, a, b, alpha=x, beta=y) for x, y in SCALES}

    sizes = [(5, 11), (5, 7), (7, 11)]
    operands = [strided(size, dtype=dtype, requires_grad=backward) for size in sizes]
    run = rewritten(fn, *operands, config=FORCED, backward=backward)

    assert [p.padded for p in run.matmuls if p.phase == "forward"] == [True] * len(SCALES)
    run.assert_matches_eager()


@ON_HARDWARE
@pytest.mark.parametrize("op", OPS)
def test_nan_and_infinity_stay_in_their_row_and_column(op, strided, rewritten):
    """A pad that repeats or reads real elements spreads them, where zeros do not."""
    case = Multiplication(Problem(op, (5, 7, 9), "float32", bias=("n",) if op == "addmm" else None))
    *bias, a, b = case.tensors(strided)
    a[..., 0, 0], a[..., 4, 6], b[..., 6, 8] = torch.nan, torch.inf, -torch.inf
    run = rewritten(OPS[op], *bias, a, b, config=FORCED)

    assert [matmul.padding for matmul in run.matmuls] == [(3, 1, 3)]
    run.assert_matches_eager()


@ON_HARDWARE
@pytest.mark.parametrize("scale", [1e-15, 1e15])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_values_of_every_size(dtype, scale, strided, rewritten):
    """A tiny offset shows among tiny values, and a detour through float16 among huge ones."""
    biases = {"addmm": ("m", "n")}
    cases = [Multiplication(Problem(op, (5, 7, 9), dtype, bias=biases.get(op))) for op in OPS]
    operands = operands_of(cases, strided)
    for *bias, a, b in operands.values():
        for tensor in (a, b, *bias, *bias):
            tensor.mul_(scale)
    run = rewritten(multiply_all, operands, config=FORCED)

    assert [matmul.padded for matmul in run.matmuls] == [True] * len(OPS)
    run.assert_matches_eager()


@ON_A_GPU
@pytest.mark.parametrize("op", OPS)
def test_pads_are_zeros_at_the_end_of_each_operand_once(op, strided, inductor):
    bias = ("m", "n") if op == "addmm" else None
    case = Multiplication(Problem(op, (5, 7, 9), "float16", bias=bias))
    run = inductor(OPS[op], *case.tensors(strided), config=FORCED)

    assert [matmul.padding for matmul in run.matmuls] == [(3, 1, 7)]
    assert len(run.code.kernels) == (3 if bias else 2)
    for kernel in run.code.kernels:
        body = kernel.text.partition("@triton.jit")[2]
        assert set(re.findall(r"\b\d+\.\d+(?:e-?\d+)?|nan|inf\b", body)) == {"0.0"}, kernel.name
        kernel.check("@triton.jit").check_count("tl.load(", 1).check_count("tl.store(", 1)
    run.code.call.check_count("extern_kernels.", 1)
    run.assert_matches_eager()


@ON_A_GPU
@pytest.mark.parametrize("bias", BIASES, ids="x".join)
def test_a_bias_grows_only_where_it_does_not_broadcast(bias, strided, inductor):
    problem = Problem("addmm", (5, 10, 13), "float32", bias=bias)
    operands = Multiplication(problem).tensors(strided)
    run = inductor(torch.addmm, *operands, config=FORCED)

    allocated = re.findall(r"empty_strided_cuda\(\(([\d, ]+)\)", run.code.call.text)
    sizes = {tuple(map(int, re.findall(r"\d+", size))) for size in allocated}
    grown = {padded_bias(problem)} - {tuple(operands[0].shape)}
    assert sizes == {(8, 12), (12, 16), (8, 16)} | grown
    run.assert_matches_eager()


@ON_A_GPU
def test_padding_makes_a_templates_loads_16_bytes_wide(strided, inductor):
    a, b = strided((256, 1001), dtype=torch.float16), strided((1001, 256), dtype=torch.float16)
    plain, padded = (
        inductor(torch.mm, a, b, config=TRITON_ONLY | config).code.kernels[-1].ptx
        for config in ({"shape_padding": False}, FORCED)
    )
    assert 2 in plain.load_widths
    assert padded.load_widths == {16}
    assert padded.matrix_instructions
    assert padded.spill_bytes == 0
