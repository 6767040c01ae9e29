"""What earlier releases stored opens whole, and gates an unchanged project as it did.

The files in `first_release` are from commit 42d9d57, and those in `release_0.1` from 9089908. Both
were recorded with torch 2.14. Never change them.
"""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import DATA, ROOT, SERIES

from pytest_padmm import files
from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.cost.price import rates
from pytest_padmm.gate import store
from pytest_padmm.gate.schema import audits, reports
from pytest_padmm.nightly import measures
from pytest_padmm.production.plans import plan_file

FIRST, SECOND = DATA / "first_release", DATA / "release_0.1"
SIMULATED = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
RELEASES = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda path: path.name)


def asv_names(report):
    tracks = measures.tracks(reports.read(report)).items()
    return {f"{m}.{name} {track.version}" for m, named in tracks for name, track in named.items()}


def stored_asv_names(release):
    return set((release / "asv_names.txt").read_text().splitlines())


def holds(now, stored):
    """Return whether all that was stored is still there. An upgrade may add keys."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@SIMULATED
def test_the_shipped_tests_keep_their_ids():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--padmm-target=cpu,sm_90"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert set((FIRST / "shipped_ids.txt").read_text().splitlines()) <= set(listed.splitlines())


@SIMULATED
@pytest.mark.skipif(SERIES != "torch-2.14", reason="its baselines are those of torch 2.14")
@pytest.mark.parametrize(("release", "count"), [(FIRST, 7), (SECOND, 3)], ids=["first", "0.1"])
def test_a_project_passes_in_ci_and_keeps_its_history(release, count, project, monkeypatch):
    shutil.copy(release / "project.py", project.path / "test_a.py")
    shutil.copytree(release / "baselines", project.path / "baselines")
    monkeypatch.setenv("CI", "true")
    result = project.run("--padmm", "--padmm-report=a.json", "-W", "error", target="cpu,sm_90")
    result.assert_outcomes(passed=count)
    result.stdout.no_fnmatch_line("*are gone*")
    stored, now = stored_asv_names(release), asv_names(project.path / "a.json")
    assert {each.split()[0] for each in stored} <= {each.split()[0] for each in now}
    # Other rates give an estimated time another version, and these were fitted since.
    assert {each for each in stored if not each.startswith("estimated_time.")} <= now


@SIMULATED
@pytest.mark.skipif(SERIES != "torch-2.14", reason="its baseline is that of torch 2.14")
def test_packed_attention_is_not_called_faster_than_it_was_once_priced(project):
    release = DATA / "release_0.1_packed"
    shutil.copy(release / "project.py", project.path / "test_a.py")
    shutil.copytree(release / "baselines", project.path / "baselines")
    project.run("--padmm", target="sm_90").stdout.fnmatch_lines(["cost checks: 1 same"])


@RELEASES
def test_a_report_gives_the_same_asv_benchmarks(release):
    assert asv_names(release / "report.json") >= stored_asv_names(release)


def read_audit(path):
    return files.load(path, audits.Findings, audits.FORMAT, "audit")


@pytest.mark.parametrize(
    ("read", "path"),
    [
        *((store.read, path) for path in sorted(DATA.glob("*/baselines/*/*/*.json"))),
        *((reports.read, release / "report.json") for release in (FIRST, SECOND)),
        *((read_audit, release / "audit.json") for release in (FIRST, SECOND)),
        (plan_file.read, SECOND / "plan.json"),
        (rates.read, SECOND / "rates.json"),
    ],
    ids=lambda each: "" if callable(each) else str(each.relative_to(DATA)),
)
def test_a_file_opens_whole(read, path):
    assert holds(json.loads(files.encoded(read(path))), json.loads(path.read_text()))


def test_a_matmul_that_a_gpu_left_unpadded_is_upgraded(tmp_path):
    (path,) = SECOND.glob("baselines/*/*/*.json")
    (tmp_path / "a.json").write_text(path.read_text().replace('"sm_90"', '"cuda"'))
    for file, trait in [(path, "may_be_padded"), (tmp_path / "a.json", "timed_unpadded")]:
        kernels = store.read(file).tests["test_training[sm_90]"].cost["1"].counts.kernels
        assert {each.traits for each in kernels if each.odd_size} == {(trait,)}
