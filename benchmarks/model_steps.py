"""Whole steps of other people's models under the gate, as a team would write it.

benchmarks/model_gate.py runs it.
"""

import pytest
import whole_models


@pytest.mark.padmm(memory_gb=3)
@pytest.mark.parametrize("name", whole_models.STEPS)
def test_step(name, gpu, inductor, padding_baseline, gpu_benchmark):
    fn, kwargs, options = whole_models.STEPS[name](gpu)
    run = inductor(fn, kwargs=kwargs, **options)
    padding_baseline.check(run)
    gpu_benchmark(run)
