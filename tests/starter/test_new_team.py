"""From an installed wheel: a new repository with its workflows, and the worked example."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
import yaml
from conftest import NO_GPU, ROOT, SERIES

from pytest_padmm.compile.targets import unmet_need

pytestmark = [
    NO_GPU,
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
    pytest.mark.xdist_group("new team"),
]
EXAMPLE = ROOT / "examples" / "llama"
# One process for all four runs, since most of each would be imports.
PULL_REQUESTS = """
import contextlib, subprocess, sys, pytest

assert pytest.main(["--padmm", "--padmm-update"]) == 0
for name in sys.argv[1:]:
    del sys.modules["model"], sys.modules["test_model"]
    subprocess.run(["git", "apply", f"pull_requests/{name}.diff"], check=True)
    with open(f"{name}.txt", "w") as file, contextlib.redirect_stdout(file):
        print("exit status", int(pytest.main(["--padmm"])))
    subprocess.run(["git", "apply", "-R", f"pull_requests/{name}.diff"], check=True)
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
    foreign = ("CI", "GITHUB_", "PYTEST_", "PYTHONPATH")
    variables = {name: text for name, text in os.environ.items() if not name.startswith(foreign)}
    variables |= {"PATH": f"{home / 'bin'}:{os.environ['PATH']}", "PIP_NO_INDEX": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "t", f"GIT_{role}_EMAIL": "t@example.com"}

    def run(script, cwd, **more):
        command = ["bash", "-e", "-c", script]
        done = subprocess.run(
            command, cwd=cwd, env=variables | more, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(f"{sys.executable} -m hatchling build -t wheel -d {home}", ROOT)
    run("python -m pip install --no-deps --ignore-installed *.whl", home)
    assert str(packages) in run("python -c 'import pytest_padmm as p; print(p.__file__)'", home)
    return run


def run_job(shell, checkout, workflow, job, leave_out=()):
    """Run a job as on a runner where no repository variable is set. Return its summary."""
    found = yaml.safe_load((checkout / ".github" / "workflows" / workflow).read_text())["jobs"][job]
    unset = r"\$\{\{ vars\.\w+ && '\w+' \|\| '(.*)' \}\}"
    variables = {name: re.sub(unset, r"\1", text) for name, text in found.get("env", {}).items()}
    (summary := checkout.with_suffix(".md")).write_text("")
    variables |= {"CI": "true", "GITHUB_SHA": "abc", "GITHUB_STEP_SUMMARY": str(summary)}
    for step in found["steps"]:
        if "run" in step and step["name"] not in leave_out:
            shell(step["run"], checkout, **variables)
        elif "upload-artifact" in step.get("uses", "") and not leave_out:
            assert all((checkout / path).exists() for path in step["with"]["path"].split())
    return summary.read_text()


def test_from_an_empty_repository_to_a_pull_request_and_a_history(shell, tmp_path):
    shell("git init -q ours", tmp_path)
    *_, record, commit = shell("padmm init", ours := tmp_path / "ours").splitlines()
    shell(f"{record}\n{commit}", ours)
    assert shell("git status --porcelain", ours) == ""

    shell("git clone -q --bare ours origin.git; git clone -q origin.git first", tmp_path)
    summary = run_job(shell, first := tmp_path / "first", "padmm.yml", "without-gpu")
    assert "padmm passed: 1 passed" in summary
    assert "cost checks: 1 same" in summary

    assert "padmm passed: 1 passed" in run_job(shell, first, "padmm-nightly.yml", "asv")
    assert shell("rm report.json report.html; git status --porcelain", first) == ""
    assert not list(first.glob(".asv/**/test_*.py"))
    ending = shell("pytest --padmm", first, CI="true").partition("= padmm =")[2]
    assert "1 passed" in ending
    assert len(ending.splitlines()) <= 10
    assert str(tmp_path) not in ending

    shell("git clone -q origin.git second", tmp_path)
    run_job(
        shell, second := tmp_path / "second", "padmm-nightly.yml", "asv", ["Install", "Measure"]
    )
    (result,) = second.glob(".asv/results/*/*-padmm-*.json")
    assert any(
        name.startswith("estimated_time.") for name in json.loads(result.read_text())["results"]
    )
    assert shell("git rev-list --count padmm-history", tmp_path / "origin.git") == "3\n"


def without_estimates(text):
    """Drop figures, which follow the fitted rates, and line numbers, which follow transformers."""
    return " ".join(re.sub(r"[\d.,]+( [mu]s|%| [MG]iB)|(?<=\.py:)\d+", "", text).split())


def test_the_example_prints_what_its_page_shows(shell, tmp_path):
    pytest.importorskip("transformers")
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    page = (EXAMPLE / "README.md").read_text()
    printed = dict(re.findall(r"pull_requests/(\w+)\.diff\).*?```text\n(.*?)```", page, re.DOTALL))
    expected = {
        "harmless": (0, "1 same"),
        "added_token": (1, "32001"),
        "host_sync": (1, "host sync"),
    }
    assert printed.keys() == expected.keys()
    (tmp_path / "run.py").write_text(PULL_REQUESTS)
    shell(f"python -B run.py {' '.join(printed)}", tmp_path)
    for name, (status, cause) in expected.items():
        shown = (tmp_path / f"{name}.txt").read_text()
        assert f"exit status {status}" in shown
        assert cause in "".join(shown.splitlines()[:24])
        if SERIES == "torch-2.14":
            for part in printed[name].split("...\n"):
                assert without_estimates(part) in without_estimates(shown)
