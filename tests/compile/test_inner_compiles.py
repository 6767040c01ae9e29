"""What a function compiles by itself is a part of its run."""

import pytest
import torch
from torch._inductor.fx_passes import pad_mm

FORCED = {"force_shape_pad": True}


class Block(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


def regional(device):
    blocks = torch.nn.ModuleList(Block(45, 45, device=device) for _ in range(3))
    for block in blocks:
        block.compile()

    def forward(x):
        for block in blocks:
            x = block(x)
            torch._dynamo.graph_break()  # in a loop, it leaves the whole frame to eager
        return x

    return forward


@torch.compile
def orthogonalized(gradient):
    return (gradient @ gradient.t() @ gradient).tanh()


class Orthogonal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return orthogonalized(gradient)


def test_the_blocks_of_a_regional_compile(strided, inductor, monkeypatch):
    x = strided((32, 45))
    forward = regional(x.device)
    with torch.no_grad():
        run = inductor(forward, x, config=FORCED)
        assert [(each.shape, each.padded) for each in run.matmuls] == [((32, 45, 45), True)]
        run.assert_matches_eager()

        real = pad_mm.pad_addmm
        monkeypatch.setattr(pad_mm, "pad_addmm", lambda *args, **kw: real(*args, **kw) * 1.01)
        with pytest.raises(AssertionError, match="output is wrong"):
            inductor(forward, x, config=FORCED).assert_matches_eager()


def test_a_function_that_an_eager_backward_pass_calls(strided, inductor):
    apply = torch.compiler.disable(Orthogonal.apply)
    run = inductor(lambda x: apply(x.sin()), strided((32, 45), requires_grad=True), backward=True)
    assert [each.shape for each in run.matmuls] == [(32, 45, 32), (32, 32, 45)]


@pytest.mark.padmm(targets=["sm_90"])
def test_each_block_counts_on_meta_tensors(inductor):
    with torch.no_grad():
        cost = inductor(regional("meta"), torch.zeros(32, 45, device="meta")).cost
    assert [each.kind for each in cost.kernels] == ["matmul", "fused"] * 3
    assert not cost.recompiles
