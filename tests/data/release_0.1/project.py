"""The tests that recorded this folder's baselines and report at commit 9089908."""

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.padmm(targets=["sm_90"])


def test_training(inductor, padding_baseline, cost_baseline):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 50257))
        x, labels = torch.zeros(2048, 1024), torch.zeros(2048, dtype=torch.long)

    def step(x):
        with torch.autocast("cuda", torch.bfloat16):
            return nn.functional.cross_entropy(model(x), labels)

    run = inductor(step, x, backward=True)
    padding_baseline.check(run)
    cost_baseline.check(run)


def test_optimizer(inductor, cost_baseline):
    with torch.device("meta"):
        model, x = nn.Linear(1024, 1024), torch.zeros(512, 1024)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    cost_baseline.check(inductor(step, x))


def test_a_sync(strided, inductor, padding_baseline, cost_baseline):
    def step(a, b):
        return torch.baddbmm(a, a, b) * a.sum().item()

    run = inductor(step, strided((2, 64, 65)), strided((2, 65, 65)))
    padding_baseline.check(run)
    cost_baseline.check(run)
