"""Each workload's latency and memory against its baseline, and as a ratio against its twins."""

import pytest

from .marks import each
from .models import TRAININGS
from .twins import FAMILIES
from .workloads import tf32


@pytest.mark.padmm(memory_gb=24)
@each(FAMILIES)
def test_against_twins(case, strided, inductor, gate_twins):
    with tf32():
        gate_twins(case, lambda workload: workload.build(strided, inductor))


@pytest.mark.padmm(memory_gb=40, nightly=True)
@pytest.mark.parametrize("cuda_graphs", [False, True], ids=["launched", "cuda_graphs"])
@each(TRAININGS)
def test_training_step(case, cuda_graphs, gpu, inductor, gate_twins):
    pytest.importorskip(case.needs)
    # Compiling a whole model again for each unstable decision would take minutes.
    gate_twins(case, lambda step: step.build(gpu, inductor, cuda_graphs), other_outcomes=False)
