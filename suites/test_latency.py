"""Each workload's latency and memory against its baseline, and as a ratio against its twins."""

import functools

import pytest

from .marks import NIGHTLY, each
from .models import TRAININGS, started
from .twins import FAMILIES
from .workloads import tf32


@pytest.mark.padmm(memory_gb=8)
@each(FAMILIES)
def test_against_twins(case, strided, inductor, gate_twins):
    with tf32():
        gate_twins(case, lambda workload: workload.build(strided, inductor))


@NIGHTLY
@pytest.mark.parametrize("cuda_graphs", [False, True], ids=["launched", "cuda_graphs"])
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=pytest.mark.padmm(memory_gb=case.memory_gb))
        for case in TRAININGS
    ],
)
def test_training_step(case, cuda_graphs, gpu, inductor, gate_twins):
    pytest.importorskip(case.needs)
    start = functools.cache(functools.partial(started, gpu))
    # Compiling a whole model again for each unstable decision would take minutes.
    gate_twins(case, lambda step: step.build(start, inductor, cuda_graphs), other_outcomes=False)
