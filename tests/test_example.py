"""The worked example prints what its page shows."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import NO_GPU, NO_OTHER_PLUGINS, ROOT, SERIES

from pytest_padmm.compile.targets import unmet_need

EXAMPLE = ROOT / "examples" / "llama"
PAGE = (EXAMPLE / "README.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


def without_figures(text):
    """Drop the estimates, which follow the fitted rates, and the hashes of commits."""
    return " ".join(re.sub(r"[\d.,]+( [mu]s|%| [MG]iB)|\b[0-9a-f]{7}\b", "", text).split())


def test_the_page_shows_the_test():
    assert blocks("python") == [(EXAMPLE / "test_train.py").read_text()]


@NO_GPU
@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
def test_its_commands_give_a_red_and_an_accepted_pull_request(tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "llama")
    (tmp_path / "gitconfig").write_text("[user]\nname = t\nemail = t@example.com\n")
    variables = os.environ | {
        "PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "GITHUB_STEP_SUMMARY": "",
        "PYTEST_ADDOPTS": NO_OTHER_PLUGINS,
    }

    def shell(commands, status=0):
        command = ["sh", "-ec", commands]
        done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    start, added_token, host_sync = blocks("sh")
    shell(f"{start}git apply --check pull_requests/harmless.diff")
    red = shell(added_token, status=1)
    assert "a width of 32001" in red
    assert "its results were cached" in shell(host_sync)
    report = (project / "report.md").read_text()
    assert "| accepted in " in report
    assert "a new host sync" in report
    if SERIES == "torch-2.14":
        assert without_figures(blocks("text")[0]) in without_figures(red)
        for row in re.findall(r"^\|.*", PAGE, re.MULTILINE):
            assert without_figures(row) in without_figures(report)


def test_the_readme_quotes_it():
    readme = (EXAMPLE.parents[1] / "README.md").read_text()
    test, failure = re.findall(r"^```(?:py)?\n((?:def|cost on).*?)^```$", readme, re.M | re.S)
    assert test in (EXAMPLE / "test_train.py").read_text()
    assert failure in PAGE
