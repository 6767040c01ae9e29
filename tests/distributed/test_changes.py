"""Changes to a step on several GPUs, and what the cost check says of each."""

import functools
import re
from functools import partial

import msgspec
import pytest
import torch
import torch.distributed as dist
from distributed_steps import (
    Size,
    by_hand,
    captured,
    cost_of,
    ddp,
    fsdp,
    fsdp_and_tensor_parallel,
)

from pytest_padmm.gate.compare.cost import COST, record
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.gate.schema.baselines import StoredCost
from pytest_padmm.report.findings.cost_text import findings

SIZE = Size(4096, 128, 3, 2, 2048, 4096)
pytestmark = pytest.mark.xdist_group("distributed changes")


def gather_a_weight(model):
    model.blocks[0].up.weight.full_tensor()


accumulating = partial(ddp, parts=2, bucket_cap_mb=25)
# The step before, its changed arguments, and the cause.
HARMFUL = {
    "extra all-gather": (
        fsdp,
        {"before_head": gather_a_weight},
        r"a new all_gather \(.*py:\d+, head",
    ),
    "lost prefetch": (
        fsdp,
        {"prefetch": False},
        r"overlap was lost: .* all_gather \(.*py:\d+, blocks",
    ),
    "reduction in float32": (
        fsdp,
        {"reduce_dtype": torch.float32},
        r"reduce_scatter is in float32, and was in bfloat16 \(.*py:\d+, blocks",
    ),
    "blocks are not wrapped": (fsdp, {"blocks": False}, "a larger all_gather"),
    "resharding": (
        partial(fsdp, reshard_after_forward=False),
        {"reshard_after_forward": True},
        r"a new all_gather \(.*py:\d+, blocks",
    ),
    "barrier": (fsdp, {"before_head": lambda model: dist.barrier()}, "a new host sync: a barrier"),
    "lost no_sync": (accumulating, {"no_sync": False}, r"more calls of all_reduce \(.*py:\d+"),
    "one bucket": (accumulating, {"bucket_cap_mb": 10_000}, "a larger all_reduce"),
    "early wait": (by_hand, {"overlap": False}, r"overlap was lost: .* all_reduce \(.*py:\d+"),
    "layers across nodes": (
        fsdp_and_tensor_parallel,
        {"names": ("tensor", "data")},
        "now crosses nodes",
    ),
}


@functools.cache
def cost(make_step, gpus, **changes):
    return cost_of(partial(make_step, **changes), SIZE, gpus)


def check(before, now):
    stored = msgspec.json.encode(COST.storable(record(before, "sm_90")))
    context = Context("1", 3, ("", ""))
    (finding,) = findings(
        msgspec.json.decode(stored, type=StoredCost), record(now, "sm_90"), context
    )
    return finding


@pytest.mark.parametrize("name", HARMFUL)
def test_a_harmful_change_is_red_with_its_cause(name):
    make_step, changes, cause = HARMFUL[name]
    gpus = 16 if "nodes" in name else 8
    before, now = cost(make_step, gpus), cost(make_step, gpus, **changes)
    finding = check(before, now)
    print(finding.message)
    assert finding.status == "slower"
    assert re.search(cause, finding.message)
    assert check(now, now).status == "same"


def test_other_buckets_that_cost_the_same_pass_and_a_gain_is_one():
    before = cost(accumulating, 8)
    assert check(before, cost(accumulating, 8, bucket_cap_mb=40)).status == "same"
    assert check(cost(accumulating, 8, no_sync=False), before).status == "faster"


def test_kernels_hide_most_of_ddp_and_fsdp_also_in_a_cuda_graph():
    replayed = cost_of(partial(captured, fsdp), SIZE, 8)
    for each in (cost(accumulating, 8), cost(fsdp, 8), replayed):
        assert 0 < each.exposed_communication_us < 0.3 * each.communication_us
        assert each.step_us < each.estimated_us + 0.5 * each.communication_us
    assert replayed.host_us < 100
    assert replayed.peak_bytes == pytest.approx(cost(fsdp, 8).peak_bytes, rel=0.05)


def test_a_compiled_block_lets_fsdp_free_its_weights():
    gathered_blocks = 2 * 12 * SIZE.width**2 * SIZE.layers
    assert cost(fsdp, 8, compiled=True).peak_by_use["weights"] < gathered_blocks


def test_the_peak_is_one_ranks():
    weights = 12 * SIZE.width**2 * SIZE.layers + 2 * SIZE.width * SIZE.vocabulary
    whole, sharded = cost(accumulating, 8).peak_by_use, cost(fsdp, 8).peak_by_use
    assert whole["weights"] == pytest.approx(2 * weights, rel=0.01)
    assert whole["gradients"] == pytest.approx(2 * 2 * weights, rel=0.01)  # with DDP's buckets
    assert sharded["optimizer state"] == pytest.approx(8 * weights / 8, rel=0.01)
