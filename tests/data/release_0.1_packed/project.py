"""The test that recorded this folder's baseline at commit 9089908."""

import pytest
import torch


@pytest.mark.padmm(targets=["sm_90"])
def test_packed_attention(inductor, cost_baseline):
    def step(x, offsets):
        q = x.sin()
        attend = torch.ops.aten._flash_attention_forward
        return attend(q, q, q, offsets, offsets, 512, 512, 0.0, True, False)[0]

    x = torch.zeros(4096, 8, 64, device="meta", dtype=torch.bfloat16)
    cost_baseline.check(inductor(step, x, torch.zeros(9, device="meta", dtype=torch.int32)))
