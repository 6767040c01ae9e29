import dataclasses
import functools

import pytest

import pytest_padmm
from pytest_padmm.compile.targets import unmet_need

from .marks import beyond


@pytest.fixture
def inductor(inductor, padmm_target):
    """Skip a compile that a small or an old GPU cannot do."""

    def compile_or_skip(*args, **options):
        target, config = options.get("target") or padmm_target, options.get("config") or {}
        if reason := beyond(target, config, [args, options.get("kwargs")]):
            pytest.skip(reason)
        return inductor(*args, **options)

    return compile_or_skip


@pytest.fixture
def simulated_gpus():
    if need := unmet_need("sm_90"):
        pytest.skip(f"needs simulated GPUs: {need}")


@pytest.fixture
def rewritten(padmm_target, inductor):
    """Return an `inductor` for the shape padding pass alone. It lowers only on a real GPU."""
    lowers = padmm_target.is_real_gpu
    return functools.partial(inductor, target=dataclasses.replace(padmm_target, lowers=lowers))


@pytest.fixture
def strided_on_cpu(strided):
    """Make operands for a simulated GPU, whatever the test's own target is."""
    return functools.partial(strided, device="cpu")


@pytest.fixture
def gate_twins(padding_baseline, gpu_benchmark):
    """Gate a case's subject, its twins and its ratio to each. Return the ratios by name."""

    def check(case, build, **options):
        def gated(workload):
            call = build(workload)
            if isinstance(call, pytest_padmm.Run):
                padding_baseline.check(call, name=workload.name)
            gpu_benchmark(call, name=workload.name, **options)
            return call

        subject = gated(case.subject)
        return {
            twin.name: gpu_benchmark.compare(gated(twin), subject, name=twin.name, baseline=True)
            for twin in case.twins
        }

    return check
