"""All that the first release offered still works: its names, ids, options and stored files."""

import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys

import msgspec
import pytest
from conftest import DATA, ROOT, SERIES

from pytest_padmm.gate.schema import audits, files, reports
from pytest_padmm.inductor.targets import unmet_need
from pytest_padmm.nightly import measures

FIRST = DATA / "first_release"  # recorded at commit 42d9d57, with torch 2.14
OFFERED = json.loads((FIRST / "offered.json").read_text())
SIMULATED = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")


def test_each_name_takes_the_arguments_that_it_took():
    for name, arguments in OFFERED["names"].items():
        offered = pkgutil.resolve_name(name)
        if arguments:
            signature = inspect.signature(offered)
            signature.bind_partial(**dict.fromkeys(arguments))
            now = [each for each in signature.parameters if each in arguments]
            assert now == arguments[: len(now)], name


def test_each_option_is_there(pytester):
    declared = re.findall(r"--padmm[\w-]*", pytester.runpytest("--help").stdout.str())
    assert set(OFFERED["options"]) <= set(declared)


@SIMULATED
def test_the_shipped_tests_keep_their_ids():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--padmm-target=cpu,sm_90"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert set((FIRST / "shipped_ids.txt").read_text().splitlines()) <= set(listed.splitlines())


def asv_names(report):
    tracks = measures.tracks(reports.read(report)).items()
    return {f"{m}.{name} {track.version}" for m, named in tracks for name, track in named.items()}


@SIMULATED
@pytest.mark.skipif(SERIES != "torch-2.14", reason="its baselines are those of torch 2.14")
def test_its_project_passes_in_ci_with_its_baselines_and_keeps_its_history(project, monkeypatch):
    shutil.copy(FIRST / "project.py", project.path / "test_a.py")
    shutil.copytree(FIRST / "baselines", project.path / "baselines")
    monkeypatch.setenv("CI", "true")
    options = ["--padmm-report=a.json", "-W", "error"]
    result = project.run("--padmm", *options, target="cpu,sm_90")
    result.assert_outcomes(passed=8)
    result.stdout.no_fnmatch_line("*are gone*")
    assert set(OFFERED["asv"]) <= asv_names(project.path / "a.json")


def test_its_report_and_its_audit_open_whole():
    assert asv_names(FIRST / "report.json") == set(OFFERED["asv"])
    audit = files.load(FIRST / "audit.json", audits.Findings, 1, "audit")
    assert msgspec.json.decode(files.encoded(audit)) == json.loads(
        (FIRST / "audit.json").read_text()
    )
    assert (audit.card, audit.products) == (audit.gpu, audit.matmuls)
