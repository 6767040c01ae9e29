"""A user's tests, as they were written for the first release. Never change this folder."""

import dataclasses

import pytest
import torch
from simulated_timer import simulated_benchmark  # noqa: F401

from pytest_padmm import Product, audit_run
from pytest_padmm.rules import cards, policy, shapes, strides

FORCED = {"force_shape_pad": True}


def head(x, weight):
    return (x @ weight.t()).relu()


def test_head(strided, inductor, padding_baseline):
    x, weight = strided((7, 16), requires_grad=True), strided((13, 16))
    run = inductor(head, x, weight, config=FORCED, backward=True)
    run.assert_matches_eager()
    padding_baseline.check(run)
    assert [type(each) for each in run.products] == [Product, Product]
    assert [count for _, count in run.products_per_call] == [1, 1]
    assert len(audit_run(run).products) == 2


def test_timed_and_strided(strided, inductor, padding_baseline):
    run = inductor(torch.mm, strided((8, 8)), strided((8, 9)), timings=(1.13, 1))
    padding_baseline.check(run, name="timed")
    assert [other.products[0].padded for other in run.other_outcomes()] == [False]
    with run.variant(turned=[((8, 8, 9), torch.float32)]) as other:
        assert not other.products[0].padded
    padding_baseline.check(inductor(torch.neg, strided((3, 2047)), config={"pad_outputs": True}))


@pytest.mark.padmm(targets=["sm_90"])
def test_candidates(padmm_target, strided, inductor, padding_baseline):
    config = {"max_autotune": True, "test_configs.max_mm_configs": 2}
    a = strided((64, 64), dtype=torch.float16)
    padding_baseline.check(inductor(torch.mm, a, a, config=config))
    assert padmm_target.card == cards.CARDS["sm_90"]
    assert dataclasses.replace(padmm_target, card=cards.CARDS["sm_80"]).capability == (8, 0)


def test_speed(simulated_benchmark):  # noqa: F811
    simulated_benchmark(lambda: 100, other_outcomes=False)
    simulated_benchmark.compare(lambda: 50, lambda: 100, name="twin", baseline=True)


def test_rules():
    given = policy.Conditions((2, 14), card=cards.CARDS["sm_90"], forced=True)
    assert policy.decide(shapes.Problem("mm", (8, 8, 9), "float32"), given)[1] == (0, 0, 3)
    assert strides.padded((2, 2047), (1, 0), 4, strides.Conditions()) == (2048, 1)
