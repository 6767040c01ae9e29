"""Each workload's latency and memory against its baseline, and as a ratio against its twins."""

import pytest

from pytest_padmm import Run

from .models import TRAININGS
from .twins import FAMILIES
from .workloads import tf32


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.fixture
def gate(padding_baseline, gpu_benchmark):
    def check(case, build, **options):
        def gated(workload):
            call = build(workload)
            if isinstance(call, Run):
                padding_baseline.check(call, name=workload.name)
            gpu_benchmark(call, name=workload.name, **options)
            return call

        subject = gated(case.subject)
        for twin in case.twins:
            gpu_benchmark.compare(gated(twin), subject, name=twin.name, baseline=True)

    return check


@pytest.mark.padmm(memory_gb=24)
@each(FAMILIES)
def test_against_twins(case, strided, inductor, gate):
    with tf32():
        gate(case, lambda workload: workload.build(strided, inductor))


@pytest.mark.padmm(memory_gb=40, nightly=True)
@pytest.mark.parametrize("cuda_graphs", [False, True], ids=["launched", "cuda_graphs"])
@each(TRAININGS)
def test_training_step(case, cuda_graphs, gpu, inductor, gate):
    pytest.importorskip(case.needs)
    # Compiling a whole model again for each unstable decision would take minutes.
    gate(case, lambda step: step.build(gpu, inductor, cuda_graphs), other_outcomes=False)
