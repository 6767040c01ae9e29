"""Attention's backend on a simulated GPU, against the H100's recorded choices."""

import json

import attention_grid
import pytest
import torch
import torch.nn.functional as F
from conftest import DATA
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.rules import releases
from pytest_padmm.rules.attention import Platform
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.simulate import attention

pytestmark = [
    pytest.mark.padmm(targets=["sm_90"]),
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
]


def departures(grid, found, expected):
    pairs = zip(grid, found, expected, strict=True)
    return [(case, ours, theirs) for case, ours, theirs in pairs if ours != theirs][:5]


def test_the_rule_makes_each_choice_that_the_h100_made(monkeypatch):
    record = json.loads((DATA / "h100_attention.json").read_text())
    then = Platform((9, 0), releases.series(record["torch"]), record["cudnn"])
    monkeypatch.setattr(attention, "platform", lambda gpu: then)
    grid, expected = attention_grid.cases(), "".join(record["choices"])
    assert set(expected) == set("mfec-")
    assert departures(grid, attention_grid.by_rule(GPUS["sm_90"], grid), expected) == []


@pytest.mark.parametrize(
    ("backend", "op"),
    [
        (SDPBackend.FLASH_ATTENTION, "flash_attention"),
        (SDPBackend.EFFICIENT_ATTENTION, "efficient_attention"),
        (SDPBackend.CUDNN_ATTENTION, "cudnn_attention"),
    ],
)
def test_sdpa_kernel_is_obeyed_forward_and_backward(backend, op, strided, inductor):
    def fn(*operands):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*operands, dropout_p=0.125, is_causal=True)

    operands = (strided((1, 2, 16, 16), dtype=torch.bfloat16, requires_grad=True) for _ in "qkv")
    run = inductor(fn, *operands, backward=True)
    run.code.check(f"_scaled_dot_product_{op}.default(")
    run.code.check(f"_scaled_dot_product_{op}_backward.default(")
    assert run.matmuls == []


def test_values_and_gradients(strided, inductor):
    operands = [strided((1, 2, 16, 16), dtype=torch.bfloat16, requires_grad=True) for _ in "qkv"]
    mask = torch.ones(16, 16, dtype=torch.bool).tril()
    inductor(F.scaled_dot_product_attention, *operands, mask, backward=True).assert_matches_eager()


def test_what_no_fused_kernel_takes_falls_to_float32_math(inductor):
    x = torch.empty(2, 4, 128, 66, dtype=torch.bfloat16, device="meta")
    mask = torch.empty(128, 128, dtype=torch.bfloat16, device="meta")
    run = inductor(lambda x: F.scaled_dot_product_attention(x, x, x, mask, 0.1), x)
    assert [(each.op, each.dtype) for each in run.matmuls] == [("bmm", torch.float32)] * 2


def test_a_backend_that_refuses_the_call_raises_as_on_the_gpu(inductor):
    def fn(x):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(x, x, x)

    with pytest.raises(RuntimeError, match="No available kernel"):
        inductor(fn, torch.ones(1, 2, 16, 16))


def test_values_under_one_backend(strided, inductor):
    def fn(x):
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            return F.scaled_dot_product_attention(x, x, x)

    x = strided((1, 2, 16, 16), dtype=torch.bfloat16, requires_grad=True)
    inductor(fn, x, backward=True).assert_matches_eager()
