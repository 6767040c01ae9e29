"""`cost_baseline`: red only for a step that got worse, with the cause first."""

import json

import msgspec
import pytest

from pytest_padmm import cli
from pytest_padmm.compile.targets import unmet_need

pytestmark = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")

MODEL = """
import os
import torch
from torch import nn

EDIT = os.environ.get("EDIT")

class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(1024, width, False), nn.Linear(width, 1024, False)

    def forward(self, x):
        return self.down(self.up(x).relu())

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        width = {"odd": 4095, "narrow": 2048}.get(EDIT, 4096)
        self.layers = nn.Sequential(*(nn.ModuleDict({"mlp": Mlp(width)}) for _ in range(3)))
        self.head = nn.Linear(64, 3 if EDIT == "tiny" else 8)

    def forward(self, x):
        kept = x.repeat(1, 8) if EDIT == "memory" else None
        for layer in self.layers:
            x = layer.mlp(x)
        if EDIT == "item":
            self.seen = x[0, 0].item()
        return self.head(x[:8, :64]), kept

def test_step(inductor, cost_baseline):
    with torch.device("meta"):
        model, x = Model().bfloat16(), torch.zeros(8192, 1024, dtype=torch.bfloat16)
    model = nn.Sequential(model) if EDIT == "wrapped" else model
    with torch.no_grad():
        cost_baseline.check(inductor(model, x))
"""


@pytest.fixture
def edited(project, monkeypatch):
    """Records the model, and gives a function that gates an edit of it."""
    project.write(test_a=MODEL)
    project.run("--padmm", "--padmm-update", "--padmm-report=old.json", target="sm_90")

    def gate(edit, *args):
        monkeypatch.setenv("EDIT", edit)
        return project.run("--padmm", "--padmm-missing=fail", *args, target="sm_90")

    return gate


def test_harmless_edits_pass_and_a_gain_suggests_an_update(edited):
    for edit in ("none", "wrapped", "tiny"):
        edited(edit).stdout.fnmatch_lines(["cost checks: 1 same", "*1 passed*"])
    result = edited("narrow")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["*cost on sm_90: * estimated, *% less (*", "*update the baseline*"]
    )


def test_each_kind_of_harm_is_red_with_its_cause_first(edited):
    edited("odd").stdout.fnmatch_lines(
        [
            "cost on sm_90: * -> * a step, estimated, *% more (kernels *; the GPU limits it)",
            "*+* layers.[*].mlp (test_a.py:13), 3 times: a width of 4095 is not a multiple of 8",
            "*mm 8192x* -> 8192x*4095* bfloat16, and 1 more",
            "*use 4096, or pytest_padmm.align(model)",
        ],
        consecutive=True,
    )
    result = edited("item")
    result.stdout.fnmatch_lines(
        ["*a new*host sync: .item() (test_a.py:27)", "accept with: *--padmm-update*", "*1 failed*"]
    )
    edited("memory").stdout.fnmatch_lines(["*peak memory: * -> * estimated, *% more", "*1 failed*"])


def test_reports_compare_and_accept(edited, project, capsys):
    reports = [f"--padmm-report=new.{kind}" for kind in ("json", "md", "html")]
    assert edited("odd", *reports).ret == 1
    for kind in ("md", "html"):
        assert "layers.*.mlp" in (project.path / f"new.{kind}").read_text()
    assert "cost check 1 by module, then and now" in (project.path / "new.html").read_text()
    assert cli.main(["compare", "old.json", "new.json"]) == 1
    assert "a width of 4095" in capsys.readouterr().out
    assert cli.main(["compare", "new.json", "old.json"]) == 0
    assert cli.main(["accept", "new.json"]) == 0
    assert edited("odd").ret == 0


def test_a_new_calibration_fails_no_test(edited, project):
    from pytest_padmm.cost.price.rates import calibration_path, rates_for
    from pytest_padmm.rules.gpus import GPUS

    rates = json.loads(msgspec.json.encode(rates_for(GPUS["sm_90"])))
    rates["rooflines"]["matmul half"]["tflops"] /= 10
    own = calibration_path(project.path / "baselines", rates["gpu"])
    own.parent.mkdir(exist_ok=True)
    own.write_text(json.dumps(rates))
    assert edited("none").ret == 0
    edited("narrow").stdout.re_match_lines([r".*cost on sm_90: \d\.\d\d ms -> "])

    own.write_text("{}")
    edited("none").stdout.fnmatch_lines([f"*cannot read the rates {own}*"])


def test_the_cpu_cannot_tell_a_cost(project):
    project.write(
        test_a="""
        import torch

        def test_it(inductor, cost_baseline):
            cost_baseline.check(inductor(torch.neg, torch.ones(3)))
        """
    )
    result = project.run("--padmm", "--padmm-update")
    result.stdout.fnmatch_lines(["*cpu cannot tell what a step costs on a GPU*"])
