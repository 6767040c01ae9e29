import pytest
import torch
from model import build, training_step


@pytest.mark.padmm(targets=["cuda", "sm_90"])
def test_training_step(padmm_target, inductor, padding_baseline, cost_baseline):
    with torch.device("cuda" if padmm_target.is_real_gpu else "meta"):
        model, ids = build(), torch.zeros(4, 2048, dtype=torch.int64)

    run = inductor(lambda ids: training_step(model, ids), ids, backward=True)
    padding_baseline.check(run)
    cost_baseline.check(run)
