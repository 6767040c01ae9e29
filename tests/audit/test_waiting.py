"""The audit of a warm step prices each cause of waiting, and counts no time twice."""

import pytest
import torch

from pytest_padmm import audit_run


@pytest.mark.padmm(targets=["sm_90"])
def test_a_pageable_copy_a_sync_and_the_launches_are_found(gpu_step):
    batch = torch.ones(1 << 18)

    def step():
        x = batch.cuda()
        for _ in range(20):
            x = x.sin()
            x.sum().item()

    run = gpu_step(step)
    gains = {each.name: each for each in audit_run(run).findings.steps[0].gains}
    assert set(gains) == {"pageable copy", "host sync", "launches"}
    assert ".item()" in gains["host sync"].why
    assert 0 < sum(each.gain_us for each in gains.values()) < run.cost.step_us
