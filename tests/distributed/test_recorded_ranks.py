"""A rank's estimate against an H200, which ran the same steps over the fake process group."""

import json

import distributed_steps
import pytest
from conftest import DATA

from pytest_padmm.compile.targets import unmet_need

pytestmark = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
MEASURED = json.loads((DATA / "h200_ranks.json").read_text())["steps"]


@pytest.mark.parametrize("name", [each for each in MEASURED if "compiled" not in each])
def test_the_peak_and_the_kernels_time(name):
    kind, size = distributed_steps.MEASURED[name]
    step, gpus = distributed_steps.STEPS[kind], distributed_steps.MEASURED_GPUS
    cost = distributed_steps.cost_of(step, size, gpus, "h200")
    assert cost.peak_bytes == pytest.approx(MEASURED[name]["peak_bytes"], rel=0.03)
    assert cost.estimated_us == pytest.approx(MEASURED[name]["kernels_us"], rel=0.1)
