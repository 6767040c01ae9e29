"""`run.cost` of an `inductor` run is of a warm call, and asking for it changes nothing."""

import functools

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.padmm(targets=["sm_90", "cuda"])


class Cache(nn.Module):
    def __init__(self, device, period):
        super().__init__()
        self.register_buffer("rows", torch.zeros(16, 64, device=device))
        self.filled, self.period = 0, period

    def forward(self, new):
        self.rows[self.filled] = new
        self.filled = (self.filled + 1) % self.period
        return self.rows * 2


def test_later_calls_count_and_are_undone(inductor, padmm_target):
    cache = Cache(padmm_target.device, period=3)
    run = inductor(cache, torch.ones(64, device=padmm_target.device))
    rows, random_state, graphs = cache.rows.clone(), torch.get_rng_state(), len(run.graphs)
    assert cache.filled == 1
    assert (len(run.cost.recompiles), run.cost.is_warm) == (2, True)
    assert (cache.filled, len(run.graphs)) == (1, graphs)
    assert cache.rows.equal(rows)
    assert torch.get_rng_state().equal(random_state)


def test_a_step_that_never_gets_warm_is_a_finding(inductor, padmm_target):
    cost = inductor(Cache(padmm_target.device, 16), torch.ones(64, device=padmm_target.device)).cost
    assert not cost.is_warm
    assert any("never gets warm" in each for each in cost.caveats)
    with pytest.raises(AssertionError, match="never gets warm"):
        cost.assert_within(ms=1000)


def test_work_that_only_the_first_call_does_is_not_priced_and_its_memory_is(inductor, strided):
    @torch.compiler.disable
    @functools.cache
    def table():
        return (large @ large).sum(0)

    large = strided((512, 512))
    cost = inductor(lambda x: x + table(), strided((512,))).cost
    assert cost.flops == 0
    assert cost.peak_bytes >= 2 * large.nbytes


def test_settings_that_changed_since_the_call_cause_no_recompile(inductor, strided):
    a = strided((64, 64))
    with torch.device(a.device):
        run = inductor(torch.mm, a, a)
    torch.set_float32_matmul_precision("high")
    try:
        assert (run.cost.recompiles, run.cost.kernels[0].dtype) == ([], "float32")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("is_compiled", [True, False])
def test_real_tensors_sync_where_a_gpus_would(is_compiled, inductor, strided):
    def step(x):
        return (x * 2).cpu()

    fn = step if is_compiled else torch.compiler.disable(step)
    assert len(inductor(lambda x: fn(x + 1), strided((8, 8))).cost.host_syncs) == 1


@pytest.mark.padmm(targets=["sm_90"])
def test_a_captured_cpu_tensor_that_is_moved_is_the_hosts(inductor):
    table, x = torch.ones(1024, 1024), torch.ones(1024, 1024, device="meta")
    cost = inductor(lambda x: x * table.to(x.device), x).cost
    assert [each.reason for each in cost.host_syncs] == ["a blocking copy from the host"]
    assert cost.step_us > table.nbytes / 54e3
    assert not inductor(lambda x, given: x * given.to(x.device), x, table).cost.host_syncs


@pytest.mark.padmm(targets=["sm_90"])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_first_call_changes_a_modules_count(device, inductor):
    cache = Cache(device, period=3)
    inductor(cache, torch.ones(64, device=device))
    assert cache.filled == 1


@pytest.mark.padmm(targets=["sm_90"])
def test_a_training_step_under_autotuning_needs_no_driver(inductor):
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(8192, 1024), nn.RMSNorm(1024), nn.Linear(1024, 8192))
        ids = torch.zeros(8192, dtype=torch.int64)

    def loss(ids):
        return nn.functional.cross_entropy(model(ids), ids)

    run = inductor(loss, ids, backward=True, mode="max-autotune-no-cudagraphs")
    assert run.cost.flops == 6 * 8192 * 1024 * 8192


@pytest.mark.padmm(targets=["sm_90"])
def test_sparse_embedding_bags_train(inductor):
    with torch.device("meta"):
        bag, ids = nn.EmbeddingBag(1 << 16, 64, sparse=True), torch.zeros(32, 8, dtype=torch.int64)
    assert inductor(bag, ids, backward=True).cost.kernels
