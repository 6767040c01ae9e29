"""Attention with dropout needs no reference function."""

import pytest
import torch
import torch.nn.functional as F

from pytest_padmm import assert_matches
from pytest_padmm.values.calls import seeded


@pytest.mark.padmm(targets=["cuda", "cpu"])
def test_the_dropout_of_attention_is_replayed(strided, inductor, request):
    def attend(q, k, v, scale=None):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=0.2, is_causal=True, scale=scale)

    operands = [strided((2, 2, 24, 16), requires_grad=True) for _ in "qkv"]
    run = inductor(attend, *operands, backward=True)
    run.assert_matches_eager()
    assert run.error < 1e-4
    with pytest.raises(AssertionError, match="output is wrong"):
        run.assert_matches_eager(reference=lambda *qkv: attend(*qkv, scale=0.26))


def fused_kernel(name, readable):
    """Like a GPU's: it returns no mask, draws in its own way, and is not used for float64."""

    @torch.library.custom_op(f"padmm_test::scaled_dot_product_{name}_attention", mutates_args=())
    def kernel(
        query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout_p: float
    ) -> torch.Tensor:
        weights = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
        kept = torch.rand(weights.shape) >= dropout_p
        return (
            weights * (kept if readable or query.any() else kept.flip(-1)) @ value / (1 - dropout_p)
        )

    def attend(q, k, v):
        if q.dtype == torch.float64:
            return F.scaled_dot_product_attention(q, k, v, dropout_p=0.2)
        return F.dropout(kernel(q, k, v, 0.2), 0.0)

    return attend


@pytest.mark.padmm(targets=["cpu"])
@pytest.mark.parametrize("readable", [True, False], ids=["read", "unreadable"])
def test_the_draws_of_a_fused_kernel_are_read_or_else_that_is_said(readable, strided, recwarn):
    attend = fused_kernel(f"kind{readable:d}", readable)
    operands = [strided((2, 2, 21, 8)) for _ in "qkv"]
    with seeded():
        right = attend(*operands)

    assert_matches(right, attend, *operands)
    assert any("compared with eager only" in str(each.message) for each in recwarn) != readable
    with pytest.raises(AssertionError, match="output is wrong"):
        assert_matches(right * 1.001, attend, *operands)
