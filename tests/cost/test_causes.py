"""A cause names what changed: the mask, the layout, the op or the line of the write."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pytest_padmm.gate.compare.cost import record
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.report.findings.cost_text import findings

pytestmark = pytest.mark.padmm(targets=["sm_90"])


def new(*size, dtype=torch.bfloat16):
    return torch.zeros(size, dtype=dtype, device="meta")


def message(before, now):
    sides = (record(each.cost, "sm_90") for each in (before, now))
    found = next(findings(*sides, Context("1", 3, ("", ""))))
    assert found.status == "slower"
    return found.message


def test_a_new_mask(gpu_step):
    x, mask = new(8, 16, 1024, 64), new(1024, 1024)
    attend = F.scaled_dot_product_attention
    text = message(gpu_step(attend, x, x, x, is_causal=True), gpu_step(attend, x, x, x, mask))
    assert "attention now reads a mask; attention lost is_causal" in text
    assert "(causal) -> " in text


@pytest.mark.parametrize("window", [1, 3])
def test_a_lost_layout(gpu_step, window):
    first = new(64, 256, 64, 64), new(256, 256, window, window)
    last = (each.contiguous(memory_format=torch.channels_last) for each in first)
    sides = (record(gpu_step(F.conv2d, *each).cost, "sm_90") for each in (last, first))
    text = next(findings(*sides, Context("1", 0, ("", "")))).message
    assert "the channels-last layout is lost" in text
    assert "(channels-last) -> " in text


def test_a_sort_in_place_of_top_k(gpu_step):
    logits = new(256, 131072, dtype=torch.float32)
    assert "a new sort" in message(gpu_step(logits.topk, 100), gpu_step(logits.sort))


def test_a_pointwise_kernel_with_another_dtype_or_size(gpu_step):
    small, wide, large = new(4096, 8192), new(4096, 8192, dtype=torch.float32), new(8192, 8192)
    before = gpu_step(small.sin)
    assert "bfloat16 became float32" in message(before, gpu_step(wide.sin))
    assert "a kernel moves more bytes" in message(before, gpu_step(large.sin))


def test_a_small_loss_of_pinned_memory_is_a_slow_path(gpu_step):
    weight = new(8192, 8192)

    def step(batch):
        batch.to("cuda", non_blocking=True)
        return [weight @ weight for _ in range(14)]

    batch = torch.zeros(7 << 20, dtype=torch.uint8)
    pinned, pageable = gpu_step(step, batch.pin_memory()), gpu_step(step, batch)
    assert pageable.cost.step_us < 1.03 * pinned.cost.step_us
    assert "pin_memory=True" in message(pinned, pageable)


def test_turning_on_deterministic_algorithms_has_no_price(gpu_step):
    def cost(rows):
        index = torch.zeros(rows, dtype=torch.int64, device="cuda")
        return record(gpu_step(new(64, 256).index_add, 0, index, new(rows, 256)).cost, "sm_90")

    usual = cost(4096)
    torch.use_deterministic_algorithms(True)
    try:
        turned_on, smaller = cost(4096), cost(1024)
    finally:
        torch.use_deterministic_algorithms(False)
    context = Context("1", 3, ("", ""))
    found = next(findings(usual, turned_on, context))
    assert found.is_regression
    assert "index_add must now be deterministic" in found.message
    assert not next(findings(turned_on, smaller, context)).is_regression


def test_emptying_the_cache_is_a_sync(gpu_step):
    x = new(64, 64)
    before, now = gpu_step(lambda: x @ x), gpu_step(lambda: (x @ x, torch.cuda.empty_cache()))
    assert "empty_cache()" in message(before, now)


def test_symbolic_sizes(inductor):
    x = new(32768, 8192)
    runs = (inductor(lambda x, y: F.silu(x + y), x, x[0], dynamic=each) for each in (False, True))
    assert "sizes are now symbolic" in message(*runs)


def test_a_buffer_that_is_copied_for_a_write(inductor):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", new(2, 512, 2048, 128))

        def forward(self, row, at):
            self.rows[0].index_copy_(1, at, row)
            return self.rows[0] @ row.mT

    cost = inductor(Cache(), new(512, 1, 128), new(1, dtype=torch.int64)).cost
    line = inspect.getsourcelines(Cache.forward)[1] + 1
    copies = [each for each in cost.kernels if each.kind == "fused"]
    assert {each.source.rpartition(":")[2] for each in copies} == {str(line)}
    assert [each.name for each in cost.slow_paths] == ["buffer copy"]


class Quantised(nn.Module):
    def __init__(self, scales_result):
        super().__init__()
        self.scales_result = scales_result
        self.register_buffer("weight", new(8192, 4096, dtype=torch.int8))
        self.register_buffer("scale", new(8192))

    def forward(self, x):
        if self.scales_result:
            return F.linear(x, self.weight.to(x.dtype)) * self.scale
        return F.linear(x, self.weight.to(x.dtype) * self.scale[:, None])


def test_int8_weights(inductor):
    with torch.no_grad():
        expanded, packed = (inductor(Quantised(each), new(4, 1024, 4096)) for each in (False, True))
    assert [each.name for each in expanded.cost.slow_paths] == ["dequantised weight"]
    assert packed.cost.flops == expanded.cost.flops
    assert packed.cost.estimated_us > 100 * expanded.cost.estimated_us
    assert "op for int8 weights uses no tensor cores" in message(expanded, packed)


def test_no_script_is_printed_for_a_matmul_that_did_not_change(project, monkeypatch):
    project.write(
        test_a="""
        import os
        import torch

        def test_step(inductor, cost_baseline):
            edit = os.environ.get("EDIT")
            x = torch.zeros(8192 if edit == "matmul" else 4096, 4096, device="meta").bfloat16()
            step = (lambda x: (x @ x.T).sort()) if edit == "sort" else (lambda x: x @ x.T)
            cost_baseline.check(inductor(step, x))
        """
    )
    assert project.run("--padmm", "--padmm-target=sm_90", "--padmm-update").ret == 0
    for edit, is_printed in [("sort", False), ("matmul", True)]:
        monkeypatch.setenv("EDIT", edit)
        result = project.run("--padmm", "--padmm-target=sm_90")
        assert (result.ret, "with torch alone" in result.stdout.str()) == (1, is_printed)
