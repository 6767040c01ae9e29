"""Correct compiled code passes for every seed: 13 functions, 4 dtypes and 20 seeds."""

import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.padmm(targets=["cuda", "cpu"])

SEEDS = 20


def labels(logits):
    return torch.arange(len(logits), device=logits.device) % logits.shape[1]


def attention(a, b):
    return F.softmax(a @ b / 8, dim=-1) @ b.t()


# name: (function, (m, k, n), backward)
CASES = {
    "matmul": (torch.mm, (21, 581, 19), False),
    "long_k": (torch.mm, (2, 100003, 3), False),
    "long_dot": (lambda a, b: (a * b.t()).sum(), (1, 100003, 1), False),
    "sum": (lambda a, b: (a @ b).sum(), (33, 65, 31), True),
    "mean": (lambda a, b: (a @ b).mean(), (129, 33, 127), False),
    "column_sums": (lambda a, b: (a @ b).square().mean(0), (3001, 9, 3), False),
    "variance": (lambda a, b: (a @ b).var(), (33, 17, 31), False),
    "squared_error": (lambda a, b: F.mse_loss(a @ b, a[:, :19]), (21, 33, 19), True),
    "cross_entropy": (lambda a, b: F.cross_entropy(a @ b, labels(a @ b)), (15, 17, 1027), True),
    "dropout": (lambda a, b: F.dropout(F.gelu(a @ b), 0.3), (21, 33, 19), True),
    "noise": (lambda a, b: ((a + torch.randn_like(a)) @ b).tanh().sum(), (21, 9, 19), False),
    "layer_norm": (lambda a, b: F.layer_norm(a @ b, (67,)).relu(), (21, 33, 67), True),
    "attention": (attention, (21, 33, 19), True),
}


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
@pytest.mark.parametrize("name", CASES)
def test_no_false_alarm(name, dtype, strided, inductor):
    fn, (m, k, n), backward = CASES[name]

    def operands():
        return [strided(size, dtype=dtype, requires_grad=backward) for size in ((m, k), (k, n))]

    run = inductor(fn, *operands(), config={"force_shape_pad": True}, backward=backward)
    run.assert_matches_eager()
    for _ in range(SEEDS - 1):
        run.assert_matches_eager(args=operands())
