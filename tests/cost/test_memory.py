"""Peak memory: what counts, what fills it, and whether it fits."""

import gc
import itertools

import pytest
import torch
from torch import nn

from pytest_padmm.cost.counts import CountedKernel, Counts
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.trace.memory import allocated_bytes
from pytest_padmm.gate.compare.cost import judge
from pytest_padmm.report.findings.cost_text import memory
from pytest_padmm.rules.gpus import GPUS

pytestmark = [pytest.mark.gpu, pytest.mark.padmm(targets=["sm_90", "cuda"])]
MIB = 1 << 20


def ones(mebibytes):
    return torch.ones(mebibytes * MIB, dtype=torch.uint8, device="cuda")


def test_a_tensor_lives_until_python_lets_go_of_it(gpu_step):
    def step(is_held):
        first = ones(8)
        if not is_held:
            del first
        return ones(4).numel()

    assert gpu_step(step, True).cost.peak_bytes == 12 * MIB
    assert gpu_step(step, False).cost.peak_bytes == 8 * MIB


def test_the_last_steps_result_counts_until_it_is_replaced(gpu_step):
    state = {}
    assert gpu_step(lambda: state.update(logits=ones(8))).cost.peak_bytes == 16 * MIB


@pytest.mark.parametrize("collects", [False, True])
def test_the_peak_does_not_depend_on_the_garbage_collector(gpu_step, collects):
    def step():
        cycle = [ones(8)]
        cycle.append(cycle)
        del cycle
        ones(4)
        if collects:
            gc.collect()

    assert gpu_step(step).cost.peak_bytes == 8 * MIB


def test_a_storage_that_is_resized_to_nothing_is_free(gpu_step):
    gathered = ones(8)
    gathered.untyped_storage().resize_(0)

    def step():
        gathered.untyped_storage().resize_(8 * MIB)
        gathered.fill_(1)
        gathered.untyped_storage().resize_(0)
        ones(6)

    assert gpu_step(step).cost.peak_bytes == 8 * MIB


@pytest.mark.parametrize("compiled", [False, True])
def test_what_fills_a_training_step(gpu_step, compiled):
    model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(4))).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forward = torch.compile(model) if compiled else model

    def step(x):
        forward(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    uses = gpu_step(step, torch.ones(8, 1024, device="cuda")).cost.peak_by_use
    expected = {"workspaces": 64, "optimizer state": 32, "weights": 16, "gradients": 16}
    assert {use: size // MIB for use, size in uses.items() if size >= MIB} == expected


def test_sizes_are_rounded_as_the_allocator_rounds_them():
    sizes = (1, 513, 11 * MIB, 10 * MIB + 512)
    assert list(map(allocated_bytes, sizes)) == [512, 1024, 12 * MIB, 10 * MIB + 512]


def test_a_step_that_no_longer_fits_fails_within_the_threshold():
    kernels = (CountedKernel("aten", "add", "float32", (1,), {"plain": 4}),)
    before, now = (
        Counts(kernels, {"": size << 30}, peak_by_use={"weights": size << 30}) for size in (78, 79)
    )
    h100, h200 = rates_for(GPUS["sm_90"]), rates_for(GPUS["h200"])
    assert judge(before, now, h200, 3).status == "same"
    assert judge(before, now, h100, 3).status == "slower"
    assert "does not fit NVIDIA H100" in memory(before, now, h100)
    assert "weights 79.00 GiB" in memory(before, now, h100)


def test_a_backward_graphs_gradients_take_the_place_of_its_activations(gpu_step):
    model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(8))).cuda()
    forward = torch.compile(model)

    def step(x):
        forward(x).sum().backward()
        model.zero_grad()

    uses = gpu_step(step, torch.ones(2048, 2048, device="cuda")).cost.peak_by_use
    assert uses.get("gradients", 0) + uses["activations"] <= (8 + 3) * 16 * MIB


def test_a_buffer_that_a_graph_keeps_for_reuse_stays_in_memory(gpu_step):
    """The fourth result reuses the first one's 8 MiB, which stay beside the two of 12 MiB."""
    widths = (1024, 1024, 1536, 1536, 1024, 2560, 8)
    layers = [nn.Linear(*pair, bias=False) for pair in itertools.pairwise(widths)]
    model = nn.Sequential(*layers[:-1], nn.ReLU(), layers[-1]).requires_grad_(False)
    x = torch.ones(4096, 1024, device="cuda", dtype=torch.bfloat16)
    cost = gpu_step(torch.compile(model.to(x)), x).cost
    assert cost.peak_by_use["activations"] == (8 + 12 + 12) * MIB
