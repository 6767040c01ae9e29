"""`gpu_benchmark` on the `cpu` target, with samples drawn around what the function returns."""

import contextlib
import os
import random
from dataclasses import replace

import pytest

from pytest_padmm.plugin.checks import deferred
from pytest_padmm.plugin.fixtures.gpu_benchmark import GpuBenchmark
from pytest_padmm.timing import paired
from pytest_padmm.timing.samples import Measurement


class Timer:
    warming = contextlib.nullcontext

    def measure(self, call, method, effort=1):
        microseconds, draw = float(call()), random.Random(effort)
        return Measurement(
            tuple(draw.gauss(microseconds, microseconds / 300) for _ in range(30)),
            {"gemm": microseconds},
            method.name(profiled=True),
            peak_bytes=int(os.environ.get("PEAK", 0)),
            disturbance=os.environ.get("DISTURBANCE"),
        )

    def compare(self, reference, candidate, method, threshold):
        def draw(size):
            sides = self.measure(reference, method, 1), self.measure(candidate, method, 2)
            return [replace(side, method=method.name(True, paired=True)) for side in sides]

        return paired.compare(draw, threshold)


@pytest.fixture
def simulated_benchmark(request, _padmm_checks):
    return GpuBenchmark(Timer(), _padmm_checks, 3, deferred.progress(request.node).no_verdict)
