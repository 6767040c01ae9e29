"""What goes wrong around an update, and awkward names. No baseline may be lost."""

import concurrent.futures
import itertools
import json
import multiprocessing
import os
import random
import tempfile
import time
from pathlib import Path

import pytest
from conftest import DATA, SERIES, TESTS

from pytest_padmm import files
from pytest_padmm.cli import main
from pytest_padmm.errors import BaselineError
from pytest_padmm.gate import store
from pytest_padmm.gate.schema import reports
from pytest_padmm.gate.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
FIRST = store.read(DATA / "first_baseline.json")
ENTRY = next(iter(FIRST.tests.values()))
MODULE = """
import os, pytest
from simulated_timer import simulated_benchmark

@pytest.fixture(scope="module")
def dying_early():
    if "DIE_EARLY" in os.environ:
        os._exit(1)

def test_one(dying_early, simulated_benchmark):
    simulated_benchmark(lambda: os.environ.get("US", 100))
    if "DIE" in os.environ:
        os._exit(1)

def test_two(simulated_benchmark):
    simulated_benchmark(lambda: os.environ.get("US", 100))
"""


def add(folder, *names):
    entries = dict.fromkeys(names, ENTRY)
    return Store(folder).update("card", "test_a.py", FIRST.versions, entries, (), ())


def medians(project):
    stored = project.stored().items()
    return {name: round(entry["latency"]["1"][0]["median_us"], -1) for name, entry in stored}


@pytest.fixture
def recorded(project):
    project.write(simulated_timer=(TESTS / "simulated_timer.py").read_text())
    project.write(test_a=MODULE)
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=2)
    return project


def test_a_kill_at_any_point_of_an_update_leaves_the_old_file_or_the_new(tmp_path):
    def update_for_ever(attempt, started):
        for number in itertools.count():
            add(tmp_path, f"new {attempt} {number}")
            started.send(None)

    def drafts():
        return list(path.parent.glob(".*.draft"))

    path, draw, mid_write = add(tmp_path, *map(str, range(5))), random.Random(0), 0
    whole = path.read_bytes()
    for attempt in range(200):
        waiting, started = FORK.Pipe()
        (writer := FORK.Process(target=update_for_ever, args=(attempt, started))).start()
        assert waiting.poll(60), "a killed update still holds the lock"
        deadline = time.monotonic() + 5
        time.sleep(draw.uniform(0, 0.01))
        while attempt % 2 and not drafts() and time.monotonic() < deadline:
            pass
        writer.kill()
        writer.join()
        mid_write += bool(drafts())
        for draft in drafts():
            draft.unlink()
        tests = store.read(path).tests
        assert {*map(str, range(5)), f"new {attempt} 0"} <= tests.keys()
        assert all(entry == ENTRY for entry in tests.values())
        path.write_bytes(whole)
    assert mid_write


def add_with_its_own_temporary_folder(folder, name):
    with tempfile.TemporaryDirectory() as own, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", own)
        patch.setattr(tempfile, "tempdir", None)
        return add(folder, name)


def test_updates_from_several_processes_at_once_lose_nothing(tmp_path):
    names = [f"test {number}" for number in range(200)]
    with concurrent.futures.ProcessPoolExecutor(6, FORK) as pool:
        (path,) = set(pool.map(add_with_its_own_temporary_folder, [tmp_path] * len(names), names))
    assert store.read(path).tests.keys() == set(names)


def test_a_full_disk_fails_the_update(recorded, monkeypatch):
    before = recorded.baseline().read_bytes()
    monkeypatch.setattr(files.secrets, "token_hex", lambda length: "full")
    recorded.baseline().with_name(".full.draft").symlink_to("/dev/full")
    monkeypatch.setenv("US", "200")
    result = recorded.run("--padmm", "--padmm-update")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["FAILED: cannot write the baseline *No space left on device*"])
    assert recorded.baseline().read_bytes() == before


def add_without_privileges(folder):
    if os.geteuid() == 0:
        os.setuid(65534)
    add(folder, "new")


def test_a_read_only_folder_is_named():
    with tempfile.TemporaryDirectory() as name:
        path = add(folder := Path(name), "old")
        folder.chmod(0o755)
        path.parent.chmod(0o555)
        with (
            concurrent.futures.ProcessPoolExecutor(1, FORK) as pool,
            pytest.raises(BaselineError, match=r"the baseline .*test_a.json: .*Permission denied"),
        ):
            pool.submit(add_without_privileges, folder).result()
        assert list(store.read(path).tests) == ["old"]


@pytest.mark.parametrize("moment", ["DIE", "DIE_EARLY"])
def test_a_worker_that_dies_fails_the_report_and_records_nothing(moment, recorded, monkeypatch):
    monkeypatch.setenv(moment, "1")
    monkeypatch.setenv("US", "200")
    result = recorded.run("--padmm", "--padmm-update", "-n1", "--padmm-report=a.json")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*crashed while running*test_one*"])
    assert reports.read(recorded.path / "a.json").is_red
    assert medians(recorded) == {"test_one[cpu]": 100, "test_two[cpu]": 200}


def test_a_module_that_cannot_be_collected_fails_the_report(recorded):
    recorded.write(test_b="import no_such_module")
    recorded.run("--padmm", "--continue-on-collection-errors", "--padmm-report=a.json")
    assert reports.read(recorded.path / "a.json").errors == ["test_b.py could not be collected"]


@pytest.mark.filterwarnings("error:Glyph")
def test_any_id_is_recorded_compared_reported_and_accepted(project, monkeypatch):
    ids = ["../a/b", "x.y::z", "\"'`$(id)", "<b>&amp;|*", "行列 ματρ 😀", "a\nb", "long" * 250]
    escaping = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support"
    project.pytester.makeini(f"[pytest]\n{escaping} = true")
    marked = f"@pytest.mark.parametrize('name', range(7), ids={ids!r})\ndef test_two(name, "
    project.write(test_a=MODULE.replace("def test_two(", marked))
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=8)
    assert medians(project).keys() == {"test_one[cpu]", *(f"test_two[{i}-cpu]" for i in ids)}

    monkeypatch.setenv("US", "200")
    formats = [f"--padmm-report=a.{suffix}" for suffix in ("json", "md", "html")]
    project.run("--padmm", *formats).assert_outcomes(failed=8)
    assert "&lt;b&gt;&amp;amp;|*" in (project.path / "a.html").read_text()
    assert main(["accept", "a.json"]) == 0
    project.run("--padmm").assert_outcomes(passed=8)
    assert list(project.path.glob("baselines/**/*.json")) == [project.baseline()]


def test_modules_with_one_name_in_two_folders_stay_apart(project):
    project.write(**{"x/test_a": MODULE, "y/test_a": MODULE.replace("100", "300")})
    options = ["--padmm", "--import-mode=importlib", "--padmm-missing=fail"]
    project.run(*options, "--padmm-update").assert_outcomes(passed=4)
    project.run(*options, "x").assert_outcomes(passed=2)
    for folder, median in (("x", 100), ("y", 300)):
        stored = json.loads((project.baseline(f"{folder}/test_a")).read_text())["tests"]
        assert round(stored["test_two[cpu]"]["latency"]["1"][0]["median_us"], -1) == median


def test_renamed_tests_fail_in_ci_and_the_old_names_are_listed(recorded, monkeypatch):
    monkeypatch.setenv("CI", "true")
    recorded.write(test_a=MODULE.replace("def test_", "def test_new_"))
    result = recorded.run("--padmm")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        ["no latency baseline*", "*are gone*", "  cpu: test_a.py::test_one*"]
    )


@pytest.mark.parametrize(("ci", "outcome"), [("true", "failed"), ("", "skipped")])
def test_another_gpus_baselines_pass_nothing(ci, outcome, recorded, monkeypatch):
    monkeypatch.setenv("CI", ci)
    (recorded.path / "baselines" / "cpu").rename(recorded.path / "baselines" / "nvidia-a100")
    assert (recorded.path / "baselines" / "nvidia-a100" / SERIES).is_dir()
    recorded.run("--padmm", "--padmm-report=a.json").assert_outcomes(**{outcome: 2})
    assert "there are baselines only for nvidia-a100" in (recorded.path / "a.json").read_text()


def test_shards_merge_into_one_report(recorded, monkeypatch, capsys):
    recorded.run("--padmm", "-k", "one", "--padmm-report=1.json")
    monkeypatch.setenv("US", "200")
    recorded.run("--padmm", "-k", "two", "--padmm-report=2.json")
    assert main(["merge", "1.json", "2.json", "--report", "all.json"]) == 1
    assert "padmm failed: 1 failed, 1 passed" in capsys.readouterr().out
    assert main(["accept", "all.json"]) == 0
    assert medians(recorded) == {"test_one[cpu]": 100, "test_two[cpu]": 200}
    assert main(["merge", "1.json", "all.json"]) == 4
    assert (
        "1.json and all.json overlap: both ran test_a.py::test_one[cpu]" in capsys.readouterr().err
    )
