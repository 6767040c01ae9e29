"""`cost_baseline` of a step as written: each loss is red, with its cause first."""

import json

import pytest

from pytest_padmm import cli
from pytest_padmm.compile.targets import unmet_need

pytestmark = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")

STEP = """
import os
import pytest, torch
from torch import nn

EDIT = os.environ.get("EDIT")

@pytest.fixture(scope="module")
def model():
    layers = [nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU()) for _ in range(6)]
    return nn.Sequential(*layers).to("cuda", torch.bfloat16).requires_grad_(False)

def test_step(model, gpu_step, cost_baseline):
    mode = None if EDIT == "mode" else "reduce-overhead"
    forward = model if EDIT == "eager" else torch.compile(model, mode=mode)
    x, calls = torch.zeros(8, 256, device="cuda", dtype=torch.bfloat16), []
    table = torch.zeros(1 << 20, device="cpu" if EDIT == "table" else "cuda")

    def step():
        calls.append(table.to("cuda"))
        if EDIT == "unsteady" and len(calls) % 2:
            x.add_(1)
        return forward(x)

    cost_baseline.check(gpu_step(step))
"""


def gate(project, *args):
    return project.run("--padmm", "--padmm-missing=fail", *args, target="sm_90")


def test_each_loss_is_red_with_its_cause_first(project, monkeypatch):
    project.write(test_a=STEP)
    gate(project, "--padmm-update").assert_outcomes(passed=1)
    gate(project).stdout.fnmatch_lines(["cost checks: 1 same"])
    causes = {
        "mode": "CUDA graphs are off, so the host launches * kernels one by one",
        "eager": "code that was compiled now runs eagerly, in 18 kernels (test_a.py:*)",
        "table": "the step (test_a.py:19): a copy to the GPU is not from pinned memory",
        "unsteady": "the step never gets warm: each call runs other kernels than the last*",
    }
    for edit, cause in causes.items():
        monkeypatch.setenv("EDIT", edit)
        result = gate(project, f"--padmm-report={edit}.md", f"--padmm-report={edit}.html")
        headline = "cost on sm_90: * -> * a step, estimated, * (kernels *; the * limits it)"
        result.stdout.fnmatch_lines([headline, f"*  {cause}"], consecutive=True)
        assert result.ret == 1
    assert "a new host sync: a blocking copy" in (project.path / "table.md").read_text()
    assert "stream 0 |" in (project.path / "table.md").read_text()
    assert "timeline of cost check 1" in (project.path / "table.html").read_text()


def test_a_renamed_and_moved_function_that_breaks_the_graph_is_the_same_break(project):
    test = """
        import torch
        {gap}
        @torch.compiler.disable
        def {name}(x):
            return x

        def test_step(gpu_step, cost_baseline):
            step = torch.compile(lambda x: {name}(x.sin()).cos())
            run = gpu_step(step, torch.zeros(8, device="cuda"))
            assert len(run.cost.graph_breaks) == 1
            cost_baseline.check(run)
        """
    project.write(test_a=test.format(name="log", gap=""))
    gate(project, "--padmm-update")
    project.write(test_a=test.format(name="report", gap="\n\n"))
    gate(project).assert_outcomes(passed=1)


def test_a_module_that_asked_for_a_gpu_at_import_is_named_and_other_tests_see_none(project):
    project.write(
        settings="""
        import torch

        def best():
            return torch.bfloat16 if torch.cuda.is_available() else torch.float32

        DTYPE = best()
        """,
        test_a="""
        import pytest, torch
        from settings import DTYPE

        @pytest.fixture(scope="module")
        def shared():
            return torch.cuda.is_available()

        @pytest.mark.skipif(not torch.cuda.is_available() and False, reason="")
        def test_step(gpu_step, shared):
            (caveat,) = gpu_step(torch.neg, torch.ones(4, device="cuda", dtype=DTYPE)).cost.caveats
            assert caveat.startswith("settings.py:6 asked for a GPU at import")

        def test_other(shared):
            assert shared == torch.cuda.is_available() == torch.cuda.is_initialized()
        """,
    )
    project.run(target="sm_90").assert_outcomes(passed=2)


def test_the_audit_of_a_script_leads_with_its_step_and_what_to_fix(project, capsys):
    project.write(
        train="""
        import sys, torch

        model = torch.nn.Linear(1024, int(sys.argv[1])).to("cuda", torch.bfloat16)
        optimizer = torch.optim.SGD(model.parameters())
        for batch in [torch.zeros(4096, 1024, dtype=torch.bfloat16)] * 100:
            model(batch.cuda()).sum().backward()
            optimizer.step()
        """
    )
    reports = [f"--report=a.{kind}" for kind in ("json", "html")]
    assert cli.main(["audit", "train.py", "--target=sm_90", *reports, "--", "8191"]) == 0
    _, time, limit, *rest = capsys.readouterr().out.splitlines()
    assert time.startswith("step: ")
    assert "limits it (kernels " in limit
    assert any(line.startswith("  host     |") for line in rest)
    (step,) = json.loads((project.path / "a.json").read_text())["steps"]
    assert {"pageable copy", "misaligned matmul"} <= {each["name"] for each in step["gains"]}
    assert "timeline of the step" in (project.path / "a.html").read_text()
    assert cli.main(["audit", "train.py", "--target=sm_90"]) == 4
    assert "train.py raised IndexError" in capsys.readouterr().err
    assert cli.main(["audit", "-m", "train", "--target=sm_90"]) == 4
    assert "train raised IndexError" in capsys.readouterr().err
