"""A plugin that saves the code of every run under the folder that PADMM_CODE_DUMP names."""

import json
import os
import re
from pathlib import Path

import pytest

from pytest_padmm.run.run import Run


@pytest.fixture(autouse=True)
def dump_code(request, monkeypatch):
    real, made = Run.__init__, []

    def remember(run, *args):
        real(run, *args)
        made.append(run)

    monkeypatch.setattr(Run, "__init__", remember)
    yield
    runs = [run for run in made if run.target.name != "cpu" and run.target.lowers]
    if runs:
        target = request.node.callspec.params["padmm_target"]
        name = re.sub(r"\W+", "_", request.node.name.replace(target, ""))
        folder = Path(os.environ["PADMM_CODE_DUMP"], target)
        folder.mkdir(parents=True, exist_ok=True)
        graphs = [graph.code for run in runs for graph in run.graphs]
        (folder / f"{name}.json").write_text(json.dumps(graphs))
