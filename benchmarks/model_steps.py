"""Whole steps of other people's models under the gate, as a team would write it.

benchmarks/model_gate.py runs it. With PADMM_MODEL_DUMP, each step's facts go to that folder.
"""

import json
import os
from pathlib import Path

import pytest
import torch
import whole_models


@pytest.mark.padmm(memory_gb=3)
@pytest.mark.parametrize("name", whole_models.STEPS)
def test_step(name, gpu, inductor, padding_baseline, gpu_benchmark):
    fn, kwargs, options = whole_models.STEPS[name](gpu)
    run = inductor(fn, kwargs=kwargs, **options)
    padding_baseline.check(run)
    facts, code = whole_models.facts(run), [graph.code for graph in run.graphs]
    timings = {whole_models.key(each): each.timings for each in run.matmuls if each.timings}
    gpu_benchmark(run)
    if folder := os.environ.get("PADMM_MODEL_DUMP"):
        measured = gpu_benchmark.measurement
        facts |= {"timings": timings, "median_us": round(measured.median_us, 1)}
        facts |= {"peak_bytes": measured.peak_bytes, "torch": torch.__version__}
        more = {"kernels_us": measured.kernels_us, "code": code}
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{name}.json").write_text(json.dumps(facts | more))
