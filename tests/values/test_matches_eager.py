"""Each part of `Run.assert_matches_eager` can fail."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.fx_passes import pad_mm

FORCED = {"force_shape_pad": True}


def plant(monkeypatch, spoil):
    """Spoil the result of Inductor's padded mm."""
    real = pad_mm.pad_mm
    monkeypatch.setattr(pad_mm, "pad_mm", lambda *args, **kw: spoil(real(*args, **kw)))


@pytest.fixture
def operands(strided):
    return lambda **options: (strided((21, 35), **options), strided((35, 19), **options))


def test_a_wrong_value(inductor, operands, monkeypatch):
    plant(monkeypatch, lambda c: torch.cat([c[:, :-3], c[:, -3:] * 1.001], 1))
    run = inductor(torch.mm, *operands(), config=FORCED)
    with pytest.raises(AssertionError, match="only the last 3 columns"):
        run.assert_matches_eager()


def test_one_step_off_on_exact_values(inductor, operands, monkeypatch):
    plant(monkeypatch, lambda c: c * (1 + 2**-23))
    inductor(torch.mm, *operands(), config=FORCED).assert_matches_eager()
    run = inductor(torch.mm, *operands(values="exact"), config=FORCED)
    with pytest.raises(AssertionError, match="rounded once"):
        run.assert_matches_eager()
    assert len(run.matmuls) == 1


def test_a_wrong_gradient(inductor, operands, monkeypatch):
    plant(monkeypatch, lambda c: c * 1.01 if c.shape == (35, 19) else c)
    run = inductor(torch.mm, *operands(requires_grad=True), config=FORCED, backward=True)
    with pytest.raises(AssertionError, match=r"^the gradient of args\[1\] is wrong"):
        run.assert_matches_eager()


def test_a_wrong_or_unasked_mutation(inductor, operands):
    run = inductor(lambda a, b: (a @ b, a.add_(1))[0], *operands())
    run.assert_matches_eager()
    with pytest.raises(AssertionError, match=r"the input args\[0\] is wrong"):
        run.assert_matches_eager(reference=lambda a, b: (a @ b, a.add_(2))[0])
    with pytest.raises(AssertionError, match="eager does not write to it"):
        run.assert_matches_eager(reference=torch.mm)


def test_a_second_call_that_differs(inductor, operands):
    calls = itertools.count()
    drift = torch.compiler.disable(lambda c: c + next(calls))
    run = inductor(lambda a, b: drift(a @ b), *operands())
    with pytest.raises(AssertionError, match="in a second one output is wrong"):
        run.assert_matches_eager(reference=torch.mm)


def test_strides_only_when_asked(inductor, operands):
    run = inductor(lambda a, b: (b.t() @ a.t()).t(), *operands(), config={"shape_padding": False})
    run.assert_matches_eager(check_stride=True)
    run.assert_matches_eager(reference=torch.mm)
    with pytest.raises(AssertionError, match=r"strides \(1, 21\), eager's has \(19, 1\)"):
        run.assert_matches_eager(check_stride=True, reference=torch.mm)


@pytest.mark.padmm(targets=["cuda", "cpu"])
def test_reading_an_unwritten_pad_gives_nan(inductor, strided, monkeypatch):
    """Stale memory often holds zeros, which would make such a read right by luck."""

    def unwritten(a, *, m_padded_length, k_padded_length, is_bmm=False):
        padded = torch.ops.prims.inductor_force_stride_order(a.new_empty(8, 8), (8, 1))
        return torch.where(torch.arange(8, device=a.device) < 7, F.pad(a, (0, 1)), padded)

    monkeypatch.setattr(pad_mm, "pad_mat1", unwritten)
    run = inductor(torch.mm, strided((8, 7)), strided((7, 8)), config=FORCED)
    assert run.output.isnan().all()
    with pytest.raises(AssertionError, match="no finite element"):
        run.assert_matches_eager()


def branched(a, b):
    return torch.cond(a.sum() > 0, lambda a: a * b[:, 0], lambda a: a - b[:, 1], (a,)) @ b


def looped(a, b):
    def body(count, total):
        return count + 1, (total + a @ b).tanh()

    start = a.new_zeros((), dtype=torch.int64), a.new_zeros(len(a), b.shape[1])
    return torch.while_loop(lambda count, total: count < 3, body, start)[1]


def per_row_gradients(a, b):
    return torch.func.vmap(torch.func.grad(lambda row: (row[None] @ b).sin().sum()))(a) @ b


def tangent(a, b):
    return torch.func.jvp(lambda a: (a @ b).sin(), (a,), (a,))[1]


@pytest.mark.parametrize("fn", [branched, looped, per_row_gradients, tangent])
def test_control_flow_and_transforms_that_capture_a_tensor(fn, inductor, operands, monkeypatch):
    def check():
        trains = fn is branched
        a, b = operands(requires_grad=trains)
        inductor(fn, a, b, config=FORCED, backward=trains).assert_matches_eager()

    check()
    plant(monkeypatch, lambda c: c * 1.01)
    with pytest.raises(AssertionError, match="output is wrong"):
        check()


class Tripled(torch.autograd.Function):
    """Its backward pass works in place, as fused kernels that save memory do."""

    @staticmethod
    def forward(ctx, x):
        return x * 3

    @staticmethod
    def backward(ctx, gradient):
        return gradient.mul_(3)


def test_a_backward_pass_may_overwrite_its_gradient_only_if_eagers_does(inductor, operands):
    tripled = torch.compiler.disable(Tripled.apply)
    run = inductor(lambda a, b: tripled(a @ b), *operands(requires_grad=True), backward=True)
    run()
    run.assert_matches_eager()
    with pytest.raises(AssertionError, match=r"^the backward pass overwrites the gradient"):
        run.assert_matches_eager(reference=lambda a, b: a @ b * 3)
