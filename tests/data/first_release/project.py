"""The tests that recorded this folder's files at commit 42d9d57, in today's names."""

import pytest
import torch
from simulated_timer import simulated_benchmark  # noqa: F401

from pytest_padmm import audit_run

FORCED = {"force_shape_pad": True}


def head(x, weight):
    return (x @ weight.t()).relu()


def test_head(strided, inductor, padding_baseline):
    x, weight = strided((7, 16), requires_grad=True), strided((13, 16))
    run = inductor(head, x, weight, config=FORCED, backward=True)
    run.assert_matches_eager()
    padding_baseline.check(run)
    assert len(audit_run(run).matmuls) == 2


def test_timed_and_strided(strided, inductor, padding_baseline):
    run = inductor(torch.mm, strided((8, 8)), strided((8, 9)), timings=(1.13, 1))
    padding_baseline.check(run, name="timed")
    padding_baseline.check(inductor(torch.neg, strided((3, 2047)), config={"pad_outputs": True}))


@pytest.mark.padmm(targets=["sm_90"])
def test_candidates(strided, inductor, padding_baseline):
    config = {"max_autotune": True, "test_configs.max_mm_configs": 2}
    a = strided((64, 64), dtype=torch.float16)
    padding_baseline.check(inductor(torch.mm, a, a, config=config))


def test_speed(simulated_benchmark):  # noqa: F811
    simulated_benchmark(lambda: 100)
    simulated_benchmark.compare(lambda: 50, lambda: 100, name="twin", baseline=True)
