"""The timings behind Inductor's decision, the pads that it counts as free, and its cache."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_padmm.matmuls.records import Trial
from pytest_padmm.rules.policy import is_padding_free

from .marks import ON_HARDWARE
from .workloads import OPS, TORCH, operand_sizes, tf32

FASTER, SLOWER = (2.0, 1.0), (1.0, 2.0)
pytestmark = ON_HARDWARE
# Large enough to be compute bound on every GPU.
M, K, N = 1021, 1022, 1023


@pytest.fixture
def ones(padmm_target):
    def ones(*size, dtype=torch.float16):
        return torch.ones(size, dtype=dtype, device=padmm_target.device)

    return ones


@pytest.mark.parametrize("op", OPS)
def test_both_variants_are_timed_with_the_pads_that_cost(op, ones, rewritten):
    *bias, left, right = (ones(*size) for size in operand_sizes(op, M, K, N, batch=2))

    def fn(a, b):
        pairs = [(a, b), (a + 1, b), (a, b + 1), (a + 1, b + 1)]
        return [OPS[op](*bias, *pair) for pair in pairs]

    matmuls = rewritten(fn, left, right, timings=SLOWER).matmuls

    assert [p.reason for p in matmuls] == ["timed"] * 4
    assert [p.free_padding for p in matmuls] == [
        (a, b) for b in (False, True) for a in (False, True)
    ]
    padded = [Trial("padded", ((1024, 1024, 1024),), pads) for pads in (2, 1, 1, 0)]
    assert [p.trials[-1] for p in matmuls] == padded
    assert [t for p in matmuls for t in p.trials[:-1]] == [Trial("plain", ((M, K, N),), 0)]


def cat(count):
    return lambda x, eye: torch.cat([part + i for i, part in enumerate(x.tensor_split(count))])


# name: (how the operand is made from x, its producer, whether it is contiguous, cat inputs)
OPERANDS = {
    "input": (lambda x, eye: x, "input", True, 0),
    "view_of_input": (lambda x, eye: x.view(-1).view(K, M), "input", True, 0),
    "pointwise": (lambda x, eye: x.relu(), "relu", True, 0),
    "view_of_pointwise": (lambda x, eye: x.relu().view(K, M), "relu", True, 0),
    "transposed_pointwise": (lambda x, eye: x.relu().t(), "relu", False, 0),
    "mm": (lambda x, eye: x @ eye, "mm", True, 0),
    "view_of_mm": (lambda x, eye: (x @ eye).view(K, M), "mm", True, 0),
    "addmm": (lambda x, eye: torch.addmm(x, x, eye), "addmm", True, 0),
    "bmm": (lambda x, eye: (x.expand(2, M, K) @ eye.expand(2, K, K)).view(-1, K), "bmm", True, 0),
    "convolution": (
        lambda x, eye: F.conv2d(x[None, None], eye[None, None, :1, :1]).view(M, K),
        "convolution",
        True,
        0,
    ),
    "cat_at_the_limit": (cat(8), "cat", True, 8),
    "cat_past_the_limit": (cat(9), "cat", True, 9),
}


@pytest.mark.parametrize("name", OPERANDS)
def test_whose_padding_is_free(name, ones, rewritten):
    make, *facts = OPERANDS[name]

    def fn(x, eye, other):
        made = make(x, eye)
        return made @ other[: made.shape[1]], other.t()[:, : len(made)] @ made

    run = rewritten(fn, ones(M, K), ones(K, K), ones(2 * M, 1019), timings=SLOWER)
    left, right = run.matmuls[-2:]
    free = is_padding_free(*facts)
    assert (left.free_padding, right.free_padding) == ((free, False), (False, free))


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
def test_padding_the_result_of_attention(backend, gpu, ones, rewritten):
    def fn(q, weight):
        return F.scaled_dot_product_attention(q, q, q).view(-1, 256) @ weight

    with sdpa_kernel(backend):
        run = rewritten(fn, ones(1, 1, 8191, 256), ones(256, 8191), timings=SLOWER)
    (matmul,) = run.matmuls
    # Before 2.13 Inductor does not look through the tuple that attention returns.
    expected = is_padding_free("attention", contiguous=True) or TORCH < (2, 13)
    assert matmul.free_padding == (expected, False)


@pytest.mark.parametrize("timings", [FASTER, SLOWER], ids=["padded", "plain"])
@pytest.mark.parametrize("op", OPS)
def test_an_answer_is_reused_for_an_equal_product(op, timings, ones, rewritten):
    *bias, a, b = (ones(*size) for size in operand_sizes(op, M, K, N, batch=2))
    operands = [(*bias, a, b), (*bias, a.clone(), b.clone())]
    run = rewritten(lambda *both: [OPS[op](*each) for each in both], *operands, timings=timings)

    assert sorted(p.reason for p in run.matmuls) == ["cached", "timed"]
    assert [p.padded for p in run.matmuls] == [timings == FASTER] * 2


def test_no_answer_is_reused_for_a_product_that_differs(ones, rewritten):
    def strided_as(size, stride, dtype=torch.float16):
        return ones(2 * 1024 * 1024, dtype=dtype).as_strided(size, stride)

    a, b = (M, K), (K, N)
    rows = (1024, 1)
    cases = {
        "first": (strided_as(a, rows), strided_as(b, rows)),
        "rows of A": (strided_as((M - 8, K), rows), strided_as(b, rows)),
        "columns of B": (strided_as(a, rows), strided_as((K, N - 8), rows)),
        "strides of A": (strided_as(a, (1032, 1)), strided_as(b, rows)),
        "strides of B": (strided_as(a, rows), strided_as(b, (1032, 1))),
        "dtype": (strided_as(a, rows, torch.bfloat16), strided_as(b, rows, torch.bfloat16)),
        "a bias": (ones(N), strided_as(a, rows), strided_as(b, rows)),
        "size of the bias": (ones(M, N), strided_as(a, rows), strided_as(b, rows)),
        "strides of the bias": (ones(N, M).t(), strided_as(a, rows), strided_as(b, rows)),
    }

    def fn(cases):
        return [(torch.addmm if len(each) == 3 else torch.mm)(*each) for each in cases.values()]

    matmuls = rewritten(fn, cases, timings=SLOWER).matmuls
    timed = {name: [t.side for t in p.trials] for name, p in zip(cases, matmuls, strict=True)}
    assert timed == {name: ["plain", "padded"] for name in cases}


@pytest.mark.parametrize(
    ("dtype", "again"), [(torch.float32, "timed"), (torch.float16, "cached")], ids=str
)
def test_tf32_is_part_of_the_key_for_float32(dtype, again, ones, rewritten):
    a, b = ones(M, K, dtype=dtype), ones(N, K, dtype=dtype).t()
    with tf32(False):
        run = rewritten(torch.mm, a, b, timings=SLOWER)
    with tf32(True):
        run()
    assert [p.reason for p in run.matmuls] == ["timed", again]
