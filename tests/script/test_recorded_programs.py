"""Programs on other people's frameworks have the same trace with no GPU as they had on one."""

import importlib.metadata
import json

import pytest
import step_programs
from conftest import DATA

MEASURED = json.loads((DATA / "script_steps.json").read_text())


@pytest.mark.padmm(targets=["sm_90"])
@pytest.mark.parametrize("name", step_programs.SCRIPTS)
def test_graphs_matmuls_syncs_copies_and_cuda_graphs(name, gpu_step, tmp_path, monkeypatch):
    if name == "nanogpt" and not step_programs.NANOGPT:
        pytest.skip("needs NANOGPT, the path of a clone")
    if importlib.metadata.version("transformers") != MEASURED["transformers"]:
        pytest.skip(f"needs transformers {MEASURED['transformers']}")
    monkeypatch.chdir(tmp_path)
    cost = gpu_step.script(*step_programs.set_up(name, tmp_path)).cost
    found, real = step_programs.facts(cost.counts), MEASURED["facts"][name]
    assert step_programs.before_padding(found) == step_programs.before_padding(real)
    assert cost.is_warm
