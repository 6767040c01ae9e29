"""`--padmm-base`: judging against the merge base, and accepting a change.

Each run of the base imports torch, so a test goes through several branches of one cached base.
"""

import json
import os
import re
from pathlib import Path

import pytest
from conftest import TESTS
from git_folder import GitFolder

from pytest_padmm.cli import main
from pytest_padmm.compile.targets import unmet_need

MODULE = """
import pytest, settings
from made_up_checks import decide
from made_up_costs import cost

def test_train(cost):
    cost(settings.ROWS, gib=getattr(settings, "GIB", 61.2))
    assert not hasattr(settings, "WRONG"), "the loss is wrong"

def test_decode(cost, decide):
    cost(10)
    decide(getattr(settings, "PADDING", 7))
"""
FILES = {
    "test_a.py": MODULE,
    "settings.py": "ROWS = 100",
    "requirements.txt": "torch==2.13.0\n",
    ".gitignore": "*.md\n/*.json\n.pytest_cache/\nstdout\nstderr\nrunpytest-*\ndata/\n",
}
RUNS_BASE = "running the tests at the base"


@pytest.fixture
def repository(project, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", f"{TESTS}:{TESTS.parent}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda files=(): GitFolder(project.path, FILES | dict(files))


@pytest.fixture
def gate(project):
    def run(*args, status, base="main"):
        """Return what the run printed, and its Markdown."""
        result = project.run("--padmm", f"--padmm-base={base}", "--padmm-report=r.md", *args)
        assert result.ret == status
        return result.stdout.str(), (project.path / "r.md").read_text()

    return run


def verdicts(page):
    rows = (line.split(" | ") for line in page.splitlines() if line.startswith("| `test_"))
    return {row[0].strip("| `"): row[-1].strip("|* ") for row in rows}


def test_checks_need_no_baseline_and_a_trailer_accepts_a_change(repository, gate, monkeypatch):
    git = repository()
    monkeypatch.setenv("CI", "1")
    git.git("checkout", "-q", "main")
    git.commit({"settings.py": "ROWS = 200"}, "later\n\nPadmm-Accept: test_")  # after the base
    git.git("checkout", "-q", "branch")

    git.write({"settings.py": "ROWS = 107\nGIB = 65.8"})
    before = git.git("status", "--porcelain")
    shown, page = gate(status=1)
    assert RUNS_BASE in shown
    assert git.git("status", "--porcelain") == before
    assert "Padmm-Accept: test_a.py::test_train[cpu]" in shown
    assert verdicts(page) == {"test_train": "slower, more memory", "test_decode": "same"}
    assert "| 61.2 → 65.8 GiB of 79 |" in page

    git.commit(message="widen\n\n- Padmm-Accept: train\n\nPadmm-Accept: test_other\nPadmm-Accept:")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    shown, page = gate("-k", "train", "-v", status=1)
    assert RUNS_BASE not in shown
    assert "no selected test matches Padmm-Accept: test_other" in shown
    assert "> Padmm-Accept: train is no trailer" in page

    accepting = git.commit(message="accept\n\nPadmm-Accept: train")[:7]
    git.commit()
    shown, page = gate(status=0)
    assert verdicts(page) == {"test_train": f"accepted in {accepting}", "test_decode": "same"}
    assert "a size went from 102400 to 109568" in page
    assert f"accepted in {accepting}, by a Padmm-Accept trailer" in shown

    git.write({"settings.py": "ROWS = 107\nWRONG = PADDING = 0"})
    _, page = gate(status=1)
    assert verdicts(page) == {"test_train": "failed", "test_decode": "padding changed"}
    assert "the loss is wrong" in page

    git.reset()
    renamed = MODULE.replace("test_train", "test_fit").replace("    cost(10)\n", "")
    git.write({"test_a.py": renamed, "test_b.py": MODULE, "requirements.txt": "torch==2.14.1"})
    shown, page = gate("test_a.py", "test_b.py::test_train", status=1)
    assert RUNS_BASE not in shown
    assert verdicts(page) == {
        "test_decode": "check removed",
        "test_fit": "new",
        "test_b.py::test_train[cpu]": "new",
        "test_a.py::test_train[cpu]": "removed",
    }
    assert "(requirements.txt: torch 2.13.0 -> 2.14.1)" in shown
    assert "only stored baselines gate an upgrade" in page
    assert "a test that it renames or moves is not compared" in page

    git.commit({"test_b.py": None}, "tidy\n\nPadmm-Accept: test_decode")
    assert verdicts(gate(status=0)[1])["test_decode"].endswith(": check removed")
    git.commit({"test_a.py": None, "test_b.py": MODULE})
    assert sorted(verdicts(gate(status=0)[1]).values()) == ["new", "new", "removed", "removed"]
    git.write({"test_a.py": "def test_train(): pass"})  # it has no check any more
    assert sorted(verdicts(gate(status=0)[1]).values()) == ["new", "new", "removed", "removed"]


def test_a_stored_baseline_is_judged_too_and_its_update_accepts(repository, gate, project):
    git = repository()
    git.git("checkout", "-q", "main")
    project.record()
    git.base = git.commit({"settings.py": "ROWS = 51"})  # a gain that nobody recorded
    git.git("checkout", "-q", "-B", "branch")

    git.write({"settings.py": "ROWS = 100"})
    assert project.run("--padmm").ret == 0
    shown, page = gate(status=1)
    assert verdicts(page)["test_train"] == "slower"
    assert "an update cannot accept this" in shown

    git.commit({"settings.py": "ROWS = 107"}, "widen\n\nPadmm-Accept: test_train")
    shown, page = gate(status=1)
    assert verdicts(page)["test_train"] == "stored baseline out of date"
    assert "which no trailer excuses" in shown

    git.reset()
    git.write({"settings.py": "ROWS = 107\nGIB = 65.8"})
    result = project.run("--padmm", "--padmm-update", "--padmm-base=main")
    result.stdout.fnmatch_lines(
        [
            "changed: test_a.py::test_train[[]cpu]: * ms -> * ms (+*%) a step, estimated; "
            "peak memory 61.2 -> 65.8 GiB of 79",
            "time and memory are unchanged in 1 of 2 recorded checks",
        ]
    )
    assert verdicts(gate(status=0)[1])["test_train"] == "accepted in the working tree"

    first = git.commit()[:7]
    git.write({"settings.py": "ROWS = 107\nGIB = 65.8\nPADDING = 0"})
    assert verdicts(gate("--padmm-report=r.json", status=1)[1])["test_decode"] == "padding changed"
    assert main(["accept", "r.json", "--baselines=baselines"]) == 0
    second = git.commit()[:7]
    shown, page = gate(status=0)
    assert verdicts(page) == {
        "test_train": f"accepted in {first}",
        "test_decode": f"accepted in {second}",
    }
    assert "by an update of its baseline" in page

    git.reset()
    git.git("rm", "-rq", "baselines")
    git.commit({"settings.py": "ROWS = 107"})
    assert verdicts(gate(status=1)[1])["test_train"] == "slower"


def test_shards_under_xdist_run_the_branchs_selection_on_ignored_data(
    repository, gate, capsys, monkeypatch
):
    conftest = """
    import os
    os.environ.setdefault("ROWS", "{}")

    def pytest_addoption(parser):
        parser.addoption("--half", type=int)

    def pytest_collection_modifyitems(config, items):
        items[:] = items[config.getoption("half")::2]
    """
    settings = "import os\nROWS = int(os.environ['ROWS']) * int(open('data/factor').read())"
    git = repository(
        {"conftest.py": conftest.format(50), "settings.py": settings, "data/factor": "2"}
    )
    # The new first test moves each of the others to the other half.
    added = MODULE.replace("def test_train", "def test_new(cost): cost(1)\n\ndef test_train")
    git.commit({"test_a.py": added, "conftest.py": conftest.format(60)})
    for half, status, options in [(0, 0, []), (1, 1, ["-n1"])]:
        monkeypatch.setenv("ROWS", "")  # so that it is removed when the test ends
        monkeypatch.delenv("ROWS")
        shard = [f"--half={half}", f"--padmm-shard={half + 1}/2", f"--padmm-report={half}.json"]
        gate(*shard, *options, status=status)
    assert main(["merge", "0.json", "1.json", "--report=all.md"]) == 1
    page = (git.path / "all.md").read_text()
    assert verdicts(page) == {"test_train": "slower", "test_new": "new", "test_decode": "same"}
    assert f"Against {git.base[:7]}" in page

    other = json.loads((git.path / "1.json").read_text())
    other["base"]["commit"] = "f" * 40
    (git.path / "1.json").write_text(json.dumps(other))
    assert main(["merge", "0.json", "1.json"]) == 4
    assert "shards must use one base" in capsys.readouterr().err


def test_a_base_that_cannot_run_fails_until_a_trailer_accepts_it(repository, gate):
    git = repository({"conftest.py": "import removed_library"})
    git.commit({"conftest.py": None, "test_b.py": MODULE})
    shown, page = gate("-k", "train", status=1)
    assert f"the base, {git.base[:7]}, cannot run this test" in shown
    assert "No module named 'removed_library'" in page
    assert list(verdicts(page).values()) == ["the base cannot run", "new"]

    accepting = git.commit(message="drop it\n\nPadmm-Accept: test_a.py")[:7]
    _, page = gate("-k", "train", status=0)
    assert list(verdicts(page).values()) == [f"accepted in {accepting}: the base cannot run", "new"]


def test_each_way_in_which_a_test_ends_early_at_the_base(repository, gate):
    bodies = {
        "raises": ("raise KeyError('batch')", "the base cannot run"),
        "lacks_a_library": ("pytest.importorskip('removed_library')", "the base cannot run"),
        "is_switched_off": ("pass", "new"),
        "breaks_its_budget": ("cost(5); assert 0", "slower"),
    }

    def module(edit):
        tests = (f"def test_{name}(cost): {edit(body)}" for name, (body, _) in bodies.items())
        return "\n".join(["import pytest", "from made_up_costs import cost", *tests])

    at_base = module(str).replace("def test_is_", "@pytest.mark.skip('not yet')\ndef test_is_")
    git = repository({"test_a.py": at_base, "test_b.py": f"import removed_library{MODULE}"})
    git.write({"test_a.py": module(lambda _: "cost(10)"), "test_b.py": MODULE})
    _, page = gate("-k", "not decode", status=1)
    expected = {f"test_{name}": verdict for name, (_, verdict) in bodies.items()}
    assert verdicts(page) == {**expected, "test_train": "the base cannot run"}
    assert "new, since the base skips it: not yet" in page


def test_a_base_that_reads_the_branchs_file_cannot_run(repository, gate, project):
    settings = f"ROWS = int(open({str(project.path / 'rows')!r}).read())"
    git = repository({"settings.py": settings, "rows": "100"})
    git.write({"rows": "200"})
    shown, _ = gate("-k", "train", status=1)
    assert "rows, which the branch has changed, in place of its own copy" in shown


@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_one_simulated_step_runs_beside_its_base(repository, gate, tmp_path):
    module = f"""
    import pathlib, settings, time
    from made_up_costs import cost

    def test_train(gpu_step, cost):
        started = pathlib.Path({str(tmp_path / "started")!r})
        deadline = time.monotonic() + 60
        while settings.ROWS == 100 and not started.exists():
            assert time.monotonic() < deadline, "the branch waits for the base"
            time.sleep(0.1)
        started.touch()
        cost(settings.ROWS)
    """
    repository({"test_a.py": module}).write({"settings.py": "ROWS = 107"})
    assert verdicts(gate("--padmm-target=sm_90", status=1)[1]) == {"test_train": "slower"}


def test_a_latency_is_judged_against_a_base_that_is_measured_each_time(repository, gate):
    module = """
    import settings
    from simulated_timer import simulated_benchmark

    def test_speed(simulated_benchmark):
        simulated_benchmark(lambda: settings.ROWS)
        simulated_benchmark.compare(lambda: 50, lambda: settings.ROWS, baseline=True)
    """
    git = repository({"test_a.py": module})
    git.write({"settings.py": "ROWS = 120"})
    shown, page = gate(status=1)
    assert "1.20x slower" in shown
    assert "ratio checks against the base: 1 slower" in shown
    assert re.search(r"\| [\d.]+ us → [\d.]+ us \(\+[\d.]+%\), measured \|", page)
    (cached,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json")
    assert json.loads(cached.read_text())["results"]["tests"] == {}


def test_a_revision_that_cannot_be_used_is_a_usage_error(repository, project):
    def error(*args):
        result = project.run(*args)
        assert result.ret == pytest.ExitCode.USAGE_ERROR
        return result.stderr.str()

    assert "not a git repository" in error("--padmm", "--padmm-base=main")
    repository()
    assert "unknown revision 'mian'" in error("--padmm", "--padmm-base=mian")
    assert "needs a revision" in error("--padmm", "--padmm-base=")
    assert "needs --padmm" in error("--padmm-base=main")
