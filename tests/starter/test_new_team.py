"""From an installed wheel: a new repository with its workflows."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv

import pytest
import yaml
from conftest import NO_GPU, ROOT

from pytest_padmm.compile.targets import unmet_need

pytestmark = [
    NO_GPU,
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
    pytest.mark.xdist_group("new team"),
]
# A runner's fresh environment borrows the libraries too, and with them pip.
RUNNERS_PYTHON = """#!/bin/sh
{packages}/../../../bin/python "$@" --without-pip &&
    cp {packages}/borrowed.pth "$4"/lib/*/site-packages
"""
TRAIN = """
import sys, torch

layer = torch.nn.Linear(4096, int(sys.argv[1])).to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
for _ in range(10):
    layer(torch.zeros(8192, 4096, device="cuda", dtype=torch.bfloat16)).sum().backward()
    optimizer.step()
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Run commands in a new environment, which has the wheel and borrows this one's libraries."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (home / "bin" / "pytest").write_text('#!/bin/sh\nexec python -P -m pytest "$@"\n')
    (home / "bin" / "pytest").chmod(0o755)
    (home / "runner").mkdir()
    (home / "runner" / "python").write_text(RUNNERS_PYTHON.format(packages=packages))
    (home / "runner" / "python").chmod(0o755)
    foreign = ("CI", "GITHUB_", "PYTEST_", "PYTHONPATH")
    variables = {name: text for name, text in os.environ.items() if not name.startswith(foreign)}
    variables |= {"PATH": f"{home / 'bin'}:{os.environ['PATH']}", "PIP_NO_INDEX": "1"}
    variables |= {"RUNNER_TEMP": str(home / "runner"), "XDG_CACHE_HOME": str(home / "cache")}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "t", f"GIT_{role}_EMAIL": "t@example.com"}

    def run(script, cwd, status=0, **more):
        command = ["bash", "-e", "-c", script]
        done = subprocess.run(
            command, cwd=cwd, env=variables | more, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    run(f"{sys.executable} -m hatchling build -t wheel -d {home}", ROOT)
    run("python -m pip install --no-deps --ignore-installed *.whl", home)
    assert str(packages) in run("python -c 'import pytest_padmm as p; print(p.__file__)'", home)
    return run


def run_job(shell, checkout, workflow, job, leave_out=(), status=0):
    """Run a job as on a runner where no repository variable is set. Return its summary."""
    found = yaml.safe_load((checkout / ".github" / "workflows" / workflow).read_text())["jobs"][job]
    unset = r"\$\{\{ vars\.\w+ && '\w+' \|\| '(.*)' \}\}"
    variables = {name: re.sub(unset, r"\1", text) for name, text in found.get("env", {}).items()}
    (summary := checkout.with_suffix(".md")).write_text("")
    variables |= {"CI": "true", "GITHUB_SHA": "abc", "GITHUB_STEP_SUMMARY": str(summary)}
    variables["CI_BASE_BRANCH"] = "main"
    for step in found["steps"]:
        if "run" in step and step["name"] not in leave_out:
            ending = 0 if step["name"] not in ("Gate", "Measure") else status
            shell(f'PATH="$RUNNER_TEMP:$PATH"\n{step["run"]}', checkout, ending, **variables)
        elif "upload-artifact" in step.get("uses", "") and not leave_out:
            assert all((checkout / path).exists() for path in step["with"]["path"].split())
    return summary.read_text()


def test_from_a_script_to_a_red_pull_request_and_a_history(shell, tmp_path):
    shell("git init -q -b main ours", tmp_path)
    (tmp_path / "ours" / "train.py").write_text(TRAIN)
    *_, commit, _ = shell("padmm init train.py -- 4096", ours := tmp_path / "ours").splitlines()
    assert shell(f"{commit} -q; git status --porcelain", ours) == ""

    shell("git clone -q --bare ours origin.git; git clone -q origin.git first", tmp_path)
    first = tmp_path / "first"
    shell("sed -i 's/argv.1.)/& + 1/' train.py; git commit -qam 'Add a class'", first)
    summary = run_job(shell, first, "padmm.yml", "without-gpu", status=1)
    assert "4097" in summary

    assert "padmm passed" in run_job(shell, first, "padmm-nightly.yml", "asv")
    assert shell("rm report.json report.html; git status --porcelain", first) == ""
    assert not list(first.glob(".asv/**/test_*.py"))

    shell("git clone -q origin.git second", tmp_path)
    run_job(
        shell, second := tmp_path / "second", "padmm-nightly.yml", "asv", ["Install", "Measure"]
    )
    (result,) = second.glob(".asv/results/*/*-padmm-*.json")
    assert any(
        name.startswith("estimated_time.") for name in json.loads(result.read_text())["results"]
    )
    assert shell("git rev-list --count padmm-history", tmp_path / "origin.git") == "3\n"
