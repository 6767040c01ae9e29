"""Reductions over the odd rows of an aligned or planned matmul are vectorised, and no others."""

import pytest
import torch

import pytest_padmm
from pytest_padmm.production.plans.backend import Pinned
from pytest_padmm.rules.plans import Treatment
from pytest_padmm.rules.signature import Signature

pytestmark = [
    pytest.mark.padmm(targets=["sm_90", "cuda"]),
    pytest.mark.usefixtures("always_padding"),
    pytest.mark.filterwarnings("ignore:\\s*Online softmax is disabled"),
]
M, K, N = 320, 64, 40003
TUNED = "'coordinate_descent_tuning': True"
ELEMENT = 2  # bytes


@pytest.fixture
def layer(padmm_target):
    return torch.nn.Linear(K, N, bias=False, dtype=torch.bfloat16, device=padmm_target.device)


def plan(m, form="split"):
    signature = Signature((m, K, N), "bfloat16", ("contiguous", "transposed"))
    return Pinned({signature: Treatment((0, 0, -N % 64), form)})


def tuned(code):
    return [kernel for kernel in code.kernels if TUNED in kernel.text]


def test_a_loss_after_align_in_both_directions(inductor, strided, padmm_target):
    n = N if padmm_target.is_real_gpu else 8003  # a CPU takes long to check the values
    layer = torch.nn.Linear(K, n, bias=False, dtype=torch.bfloat16, device=padmm_target.device)
    x, other = (strided(size, dtype=torch.bfloat16) for size in [(M, K), (M, n // 2)])
    labels = torch.arange(M, device=x.device) * 19

    def loss(x):
        logits = layer(x).float()
        return torch.nn.functional.cross_entropy(logits, labels) + other.softmax(-1)[:, 0].sum()

    assert not tuned(inductor(loss, x, backward=True).code)
    pytest_padmm.align(layer)
    run = inductor(loss, x, backward=True)
    (forward,), (backward,) = tuned(run.code.forward), tuned(run.code.backward)
    forward.check(f"r0_numel = {n}")
    assert max(forward.ptx.load_widths) > ELEMENT < max(backward.ptx.store_widths)
    run.assert_matches_eager()


@pytest.mark.parametrize("form", ["padded", "split"])
@torch.no_grad()
def test_a_returned_softmax_under_a_plan_and_no_longer(inductor, strided, layer, form):
    def head(x):
        return layer(x).log_softmax(-1)

    x = strided((M, K), dtype=torch.bfloat16)
    run = inductor(head, x, backend=plan(M, form))
    (ours,) = tuned(run.code)
    assert max(ours.ptx.load_widths) > ELEMENT < max(ours.ptx.store_widths)
    run.assert_matches_eager()
    stock = inductor(head, x).code.kernels[-1]
    assert stock.ptx.load_widths == stock.ptx.store_widths == {ELEMENT}


@pytest.mark.parametrize(("m", "is_whole"), [(8, False), (64, True)])
@torch.no_grad()
def test_rows_stay_whole_where_there_are_enough(inductor, strided, layer, m, is_whole):
    def head(x):
        return layer(x).log_softmax(-1)

    x, whole = strided((m, K), dtype=torch.bfloat16), f"r0_numel = {N}\n"
    run = inductor(head, x, backend=plan(m))
    assert (whole in run.code.text) == is_whole
    run.assert_matches_eager()
    assert whole not in inductor(head, x).code.text


@torch.no_grad()
def test_with_a_dynamic_batch(inductor, strided, layer):
    pytest_padmm.align(layer)
    x = strided((100, K), dtype=torch.bfloat16)
    torch._dynamo.mark_dynamic(x, 0)
    run = inductor(lambda x: layer(x).softmax(-1), x)
    assert len(tuned(run.code)) == 1
    run.assert_matches_eager()


@pytest.mark.parametrize("setting", ["triton.cooperative_reductions", "benchmark_kernel"])
@torch.no_grad()
def test_other_ways_of_writing_a_kernel_still_compile(inductor, strided, layer, setting):
    pytest_padmm.align(layer)
    x = strided((64, K), dtype=torch.bfloat16)
    run = inductor(lambda x: layer(x).softmax(-1), x, options={setting: True})
    assert run.code.ptx.loads
    run.assert_matches_eager()
