"""Whole steps on the simulated H100, against what the real one compiled.

benchmarks/simulated_steps.py compares them all. These few have the same matmuls, attention and
graphs in the torch that recorded them, and in the one that `make test` installs.
"""

import pytest
import whole_models

from pytest_padmm.compile.targets import unmet_need

pytestmark = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("vit-training", "timm"),
        ("whisper-inference", "transformers"),
        ("eva02-inference", "timm"),
    ],
)
def test_a_step_compiles_and_costs_as_on_the_h100(name, needs):
    pytest.importorskip(needs)
    with whole_models.simulated(name) as run:
        found, estimated_us = whole_models.facts(run), run.cost.estimated_us
    assert estimated_us == pytest.approx(whole_models.h100()["steps"][name]["kernel_us"], rel=0.15)
    assert whole_models.differences(name, found) == []
    assert whole_models.differences(name, found | {"attention": {"flash_attention": 1}})
