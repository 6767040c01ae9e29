"""Each workload's latency and memory against its baseline, and as a ratio against its twins."""

import functools

import pytest

from .marks import WITH_BFLOAT16, each_workload
from .models import TRAININGS, started
from .twins import FAMILIES
from .workloads import tf32


@each_workload(FAMILIES)
def test_against_twins(case, strided, inductor, gate_twins):
    with tf32():
        gate_twins(case, lambda workload: workload.build(strided, inductor))


@pytest.mark.parametrize("cuda_graphs", [False, True], ids=["launched", "cuda_graphs"])
@WITH_BFLOAT16
@each_workload(TRAININGS)
def test_training_step(case, cuda_graphs, gpu, inductor, gate_twins):
    pytest.importorskip(case.needs)
    start = functools.cache(functools.partial(started, gpu))
    gate_twins(case, lambda step: step.build(start, inductor, cuda_graphs))
