"""Other people's models pass when they are right, and fail when they are not."""

import dataclasses

import pytest
import torch

from pytest_padmm import assert_matches
from pytest_padmm.errors import CannotTell
from pytest_padmm.values.calls import seeded
from suites.architectures import ARCHITECTURES


@pytest.mark.padmm(targets=["cpu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["gpt2", "mixtral"])
def test_dropout_and_experts_need_no_reference(name, dtype, padmm_target):
    pytest.importorskip("transformers")
    model, kwargs = ARCHITECTURES[name].build(padmm_target.device, tiny=True)
    model.to(dtype)
    with seeded():
        output = model(**kwargs)

    assert_matches(output, lambda: model(**kwargs))
    output.logits.detach()[1, 3] *= 1.25
    with pytest.raises(AssertionError, match=r"^output\S+logits\S* is wrong"):
        assert_matches(output, lambda: model(**kwargs))


@pytest.mark.padmm(targets=["sm_90"])
def test_references_see_the_simulated_gpu(strided, inductor):
    def fn(a, b):
        with torch.autocast("cuda", torch.bfloat16):
            return a @ b + torch.ones(30, device="cuda", dtype=torch.bfloat16)

    run = inductor(fn, strided((16, 45)), strided((45, 30)))
    assert run.output.dtype == torch.bfloat16
    run.assert_matches_eager()
    with pytest.raises(AssertionError, match="output is wrong"):
        run.assert_matches_eager(reference=lambda a, b: fn(a, b) * 1.1)


@pytest.mark.padmm(targets=["sm_90"])
def test_meta_tensors_skip_every_value_check(inductor):
    run = inductor(torch.mm, *(torch.empty(8, 8, device="meta") for _ in "ab"))
    left_open = []
    run.recipe = dataclasses.replace(run.recipe, unanswered=left_open)
    for check in (run.assert_matches_eager, run.explain, run.assert_every_candidate):
        with pytest.raises(CannotTell, match="meta tensors"):
            check()
    assert len(left_open) == 3
