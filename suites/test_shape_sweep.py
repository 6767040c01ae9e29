"""Forced padding over op, dtype, odd dims, layout, dynamic dims and direction.

Every graph holds each choice of odd dims. The default run pairs those with layouts and
dynamic dims in a seeded order, and on a CPU it lowers only a few of the graphs. The nightly
run lowers every combination.
"""

import itertools
import random

import pytest

from pytest_padmm.rules import policy
from pytest_padmm.rules.shapes import Problem, alignment

from .marks import NIGHTLY, ON_HARDWARE
from .workloads import FORCED, OPS, TORCH, Multiplication, multiply_all, operands_of

DTYPES = ["float16", "bfloat16", "float32"]
ODD_DIMS = ["m", "k", "n", "mk", "mn", "kn", "mkn"]
LAYOUTS = [
    (None, None),
    (None, "transposed"),
    ("transposed", None),
    ("padded", "sliced"),
    ("sliced", "padded"),
    ("misaligned", "misaligned"),
    ("broadcast", "transposed"),
]
BIASES = [("n",), ("m", "n"), ("1", "n"), ("m", "1"), ("1", "1"), ("1",)]
# One launch config for each pad kernel: timing several would only cost time here.
# Stride padding is off, so that a simulated GPU can check the values.
CONFIG = {**FORCED, "triton.autotune_pointwise": False, "comprehensive_padding": False}

each_direction = pytest.mark.parametrize("backward", [False, True], ids=["inference", "training"])


def dynamic_choices(op, odd):
    """List the dims that can be dynamic while an odd one is left to pad."""
    dims = ["batch"] if op == "bmm" else []
    dims += [dim for dim in "mkn" if set(odd) - {dim}]
    return [(dim,) for dim in dims]


def multiplications(op, dtype, choices, draw):
    """Make a matmul for each (odd dims, layouts, dynamic dims), each of a different shape."""
    step, made = alignment(dtype), {}
    for (odd, layouts, dynamic), bias in zip(choices, itertools.cycle(BIASES), strict=False):
        shape = None
        while shape is None or shape in made:
            blocks = [draw.randint(1, 48 // step) * step for _ in "mkn"]
            extras = [draw.randint(1, step - 1) for _ in "mkn"]
            shape = tuple(
                block + extra if dim in odd else block
                for dim, block, extra in zip("mkn", blocks, extras, strict=True)
            )
        if op == "addmm" and set(bias) <= set(dynamic):  # it would make the matmul ineligible
            bias = ("1", "n")
        problem = Problem(op, shape, dtype, dynamic, bias if op == "addmm" else None)
        made[shape] = Multiplication(problem, layouts)
    return list(made.values())


def check(cases, backward, strided, inductor):
    def operands(**options):
        return operands_of(cases, strided, requires_grad=backward, **options)

    run = inductor(multiply_all, operands(), config=CONFIG, backward=backward)

    forced = policy.ShapeConditions(TORCH, forced=True)
    assert len(run.matmuls) == len(cases) * (3 if backward else 1)
    for case, matmul in zip(cases, run.matmuls, strict=False):
        assert (matmul.shape, matmul.padded) == (case.problem.shape, True), case.name
        assert (matmul.reason, matmul.padding) == policy.decide(case.problem, forced), case.name
    for matmul in run.matmuls[len(cases) :]:
        problem = Problem(matmul.op, matmul.shape, cases[0].problem.dtype, matmul.dynamic)
        assert matmul.padded, problem
        assert (matmul.reason, matmul.padding) == policy.decide(problem, forced), problem
    assert [matmul for matmul in run.matmuls if matmul.dtype != matmul.traced_dtype] == []

    run.assert_matches_eager()
    run.assert_matches_eager(args=[operands(values="exact")], exact=True)


def mixed(op, draw, odd_dims=ODD_DIMS):
    """Pair each choice of odd dims with a layout, and give two of them a dynamic dim."""
    dynamic = draw.sample(odd_dims, min(2, len(odd_dims) - 1))
    choices = []
    for odd, layouts in zip(odd_dims, draw.sample(LAYOUTS, len(odd_dims)), strict=True):
        dims = draw.choice(dynamic_choices(op, odd))
        choices.append((odd, layouts, dims if odd in dynamic else ()))
    return choices


@ON_HARDWARE
@each_direction
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_sweep(op, dtype, backward, padmm_target, strided, rewritten):
    draw = random.Random(f"{op} {dtype} {backward}")
    rounds = 2 if backward else 3
    if padmm_target.is_real_gpu:  # it builds a kernel for each operand, which is slow
        rounds -= 1
    choices = [choice for _ in range(rounds) for choice in mixed(op, draw)]
    check(multiplications(op, dtype, choices, draw), backward, strided, rewritten)


@pytest.mark.parametrize(("op", "dtype"), list(zip(OPS, DTYPES, strict=True)))
def test_through_generated_code(op, dtype, strided, inductor):
    draw = random.Random(op)
    cases = multiplications(op, dtype, mixed(op, draw, ["kn", "mkn"]), draw)
    check(cases, True, strided, inductor)


@NIGHTLY
@each_direction
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("odd", ODD_DIMS)
def test_every_combination(odd, op, dtype, backward, strided, inductor):
    choices = itertools.product([odd], LAYOUTS, [(), *dynamic_choices(op, odd)])
    draw = random.Random(f"{odd} {op} {dtype}")
    check(multiplications(op, dtype, choices, draw), backward, strided, inductor)
