"""At real sizes, an aligned layer takes the right form, and Inductor compiles it correctly."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pytest_padmm import align
from pytest_padmm.production.alignment import aligned_forward
from pytest_padmm.production.alignment.linear_forms import LinearCall, best_form

ON_A_GPU = pytest.mark.padmm(targets=["sm_90", "cuda"])


@pytest.mark.parametrize(
    ("shape", "differences", "form"),
    [
        ((8192, 768, 50257), {}, "split"),
        ((8192, 768, 50257), {"training": True}, "split"),
        ((8192, 768, 50257), {"training": True, "casts_weight": True}, "padded"),
        ((8192, 768, 50257), {"compiled": False}, "padded"),
        ((8192, 768, 50257), {"has_row_per_output": False}, "padded"),
        ((8, 2048, 49155), {}, "transposed"),
        ((1, 2048, 49155), {}, "transposed"),
        ((None, 2048, 49155), {}, "split"),
        ((8, 2048, 49155), {"has_row_per_output": False}, None),
        ((4096, 5461, 2048), {}, "padded"),
        ((8, 5461, 2048), {}, "folded"),
        ((32, 5461, 2048), {}, None),
        ((13, 32001, 512), {}, None),  # the block-diagonal input would be larger than the weight
        ((None, 5461, 2048), {}, None),
        ((8, 2048, 5461), {"compiled": False}, None),
        ((512, 768, 2), {"training": True}, None),
        ((8192, 3420, 1280), {"itemsize": 4}, None),
        ((0, 768, 50257), {}, None),
    ],
)
def test_the_form_that_is_chosen(shape, differences, form):
    usual = {"itemsize": 2, "has_row_per_output": True, "casts_weight": False}
    usual |= {"compiled": True, "training": False}
    assert best_form(LinearCall(*shape, **usual | differences)) == form


@pytest.mark.parametrize(
    ("form", "shape", "backward"),
    [
        ("padded", (72, 45, 21), True),
        ("split", (72, 32, 131), True),
        ("transposed", (3, 32, 131), False),
        ("folded", (8, 45, 128), False),
    ],
)
def test_each_form_computes_exactly_the_plain_result(
    form, shape, backward, inductor, strided, monkeypatch
):
    (m, k, n), exact = shape, {"dtype": torch.float16, "values": "exact"}
    monkeypatch.setattr(aligned_forward, "best_form", lambda call: form)
    layer = nn.Linear(k, n)
    layer.weight, layer.bias = (nn.Parameter(strided(size, **exact)) for size in [(n, k), (n,)])
    align(layer)
    x = strided((m, k), requires_grad=backward, **exact)
    with torch.set_grad_enabled(backward):
        run = inductor(lambda x: 2 * layer(x), x, backward=backward)
        run.assert_matches_eager(reference=lambda x: 2 * F.linear(x, layer.weight, layer.bias))
    assert run.matmuls
    assert not any(size % 8 for each in run.matmuls for size in each.shape[1:])


@pytest.fixture
def device(padmm_target):
    return "cuda" if padmm_target.is_real_gpu else "meta"


@ON_A_GPU
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bfloat16", "autocast"])
def test_training_with_an_odd_vocabulary_costs_what_its_twin_does(dtype, device, inductor):
    x = torch.zeros(4096, 768, dtype=dtype, device=device, requires_grad=True)
    labels, costs = torch.zeros(4096, dtype=torch.long, device=device), []
    for size in (50257, 50304):
        layer = nn.Linear(768, size, bias=False, dtype=dtype, device=device)
        align(layer)

        def loss(x, layer=layer):
            with torch.autocast("cuda", torch.bfloat16):
                return F.cross_entropy(layer(x), labels)

        costs.append(inductor(loss, x, backward=True).cost)
    assert costs[0].slow_paths == costs[1].slow_paths
    assert costs[0].bytes_moved < 1.03 * costs[1].bytes_moved


@ON_A_GPU
@torch.no_grad()
def test_returned_logits_are_left_to_inductor(device, inductor):
    plain = nn.Linear(768, 50277, dtype=torch.bfloat16, device=device)
    layer = copy.deepcopy(plain)
    align(layer)

    def widths(fn, rows):
        x = torch.zeros(2, rows, 768, dtype=torch.bfloat16, device=device)
        return [each.shape[2] for each in inductor(fn, x, timings=(2, 1)).matmuls]

    assert widths(lambda x: layer(x).flatten(0, 1), 1024) == widths(plain, 1024) == [50277]
    assert widths(lambda x: layer(x).float(), 1024) == [50240, 64]
    assert widths(layer, 128) == [50240, 64]
    align(layer, contiguous=False)
    assert widths(layer, 1024) == [50240, 64]
