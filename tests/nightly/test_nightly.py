"""`padmm nightly`, and the values that asv gets."""

import json
import math
import shutil
import subprocess
import sys

import pytest
import torch
from asv.commands import compare
from asv_runner.statistics import compute_stats
from conftest import ROOT, TESTS
from scratch_repository import Repository

from pytest_padmm.cli import main
from pytest_padmm.gate.schema import reports
from pytest_padmm.nightly import measures, suite, titles, tolerances

MODULE = """
import os, pytest, torch
from simulated_timer import simulated_benchmark

@pytest.mark.parametrize("name", ["<b>a-b</b>"])
def test_head(name, strided, inductor, padding_baseline, simulated_benchmark):
    config = {"force_shape_pad": "LOSE" not in os.environ}
    rows = int(os.environ.get("M", 4))
    run = inductor(torch.mm, strided((rows, 8)), strided((8, 5)), config=config)
    run.assert_matches_eager()
    padding_baseline.check(run)
    simulated_benchmark(lambda x: os.environ.get("US", 100), run.arguments[0][0])
"""
WITHOUT_TORCH = """
from simulated_timer import simulated_benchmark

def test_speed(simulated_benchmark):
    simulated_benchmark(lambda: 100)
"""


@pytest.fixture
def tracked(project, monkeypatch):
    """Run the gate under some environment variables, and return its tracks."""
    project.write(test_a=MODULE)
    project.run("--padmm", "--padmm-update")

    def track(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            project.run("--padmm", "--padmm-report=a.json")
        return measures.tracks(reports.read(project.path / "a.json"))

    return track


def values(tracks):
    only = {measure: each.value for measure, named in tracks.items() for each in named.values()}
    return {m: compute_stats(v, 1)[0] if isinstance(v, list) else v for m, v in only.items()}


def test_every_measure_is_tracked(tracked):
    tracks = tracked(PEAK="7")
    assert values(tracks) == {
        "changed_decisions": 0,
        "compile_time": pytest.approx(30, abs=29.99),
        "error": pytest.approx(1e-7, rel=0.9),
        "failures": 0,
        "latency": pytest.approx(100e-6, rel=0.01),
        "padded_buffers": 0,
        "padded_products": 1,
        "padding_bytes": (8 + 4) * 3 * 4,
        "peak_memory": 7,
        "slowdowns": 0,
        "unpadded_products": 0,
    }
    assert tracks.keys() == measures.UNITS.keys()
    ((name, track),) = tracks["latency"].items()
    assert name.isidentifier()
    assert track.title == "_b_a-b_/b_, head, a, cpu: latency"
    assert len(track.value) == 30


def test_a_title_starts_with_what_tells_it_apart():
    expected = {
        "t/test_shapes.py::test_code[gpt2-sm_90]": "gpt2, code, shapes, sm_90",
        "t/test_shapes.py::test_code[bert-sm_90]": "bert, code, shapes, sm_90",
        "t/test_vit.py::test_step[sm_90]": "vit, step, sm_90",
        "t/test_t5.py::test_step[sm_90]": "t, sm_90, t5, step",
        "u/test_t5.py::test_step[sm_90]": "u, sm_90, t5, step",
        "t/test_t5.py::test_step[cpu]": "cpu, t5, step",
    }
    found = titles.titles([(test, "") for test in expected])
    assert {test: title for (test, _), title in found.items()} == expected


def test_asv_gets_only_real_samples(tracked, tmp_path, monkeypatch, project):
    suite.write_values(tmp_path, tracks := tracked(), tracks)
    monkeypatch.setenv("ASV_ENV_DIR", str(tmp_path))
    (test,) = reports.read(project.path / "a.json").tests.values()

    def handed(measure):
        (benchmark,) = suite.classes(measure).values()
        return benchmark().track_value()

    assert (handed("error"), handed("compile_time")) == (test.error, test.compile_s)
    measured = [each / 1e6 for each in test.result.samples[0].samples_us]
    assert handed("latency")["samples"] == pytest.approx(measured)


@pytest.mark.parametrize(
    ("measure", "before", "tolerated", "flagged"),
    [("error", 1e-7, 3.9e-7, 4.1e-7), ("compile_time", 4, 11.9, 12.1), ("peak_memory", 10, 10, 12)],
)
def test_a_single_reading_has_its_own_tolerance(measure, before, tolerated, flagged):
    tolerances.install()

    def is_worse(now):
        (_, was), (_, value) = (
            next(compare.unroll_result(f"{measure}.a.track_value", [], [each]))
            for each in (before, now)
        )
        return compare._is_result_better(was, value, None, None, 1.1, use_stats=False)

    assert (is_worse(tolerated), is_worse(flagged)) == (False, True)


def test_lost_padding_and_a_slowdown_raise_their_measures(tracked):
    now = values(tracked(LOSE="1", US="104"))
    assert (now["changed_decisions"], now["unpadded_products"], now["slowdowns"]) == (1, 1, 1)
    assert now["failures"] == 0


def test_a_disturbed_latency_is_left_out(tracked):
    now = values(tracked(DISTURBANCE="busy", US="200"))
    assert math.isnan(now["latency"])
    assert math.isnan(now["slowdowns"])


def test_other_inputs_start_a_new_history_but_are_still_held_to_the_baseline(tracked, tmp_path):
    suite.write_values(tmp_path, tracked(), tracked(M="8"))
    handed = {
        measure: next(iter(json.loads((tmp_path / f"{measure}.json").read_text()).values()))[2]
        for measure in ("latency", "padding_bytes", "changed_decisions")
    }
    assert math.isnan(handed["latency"])
    assert math.isnan(handed["padding_bytes"])
    assert handed["changed_decisions"] == 0


def test_asv_commands_that_measure_nothing_do_not_import_torch():
    code = "import sys, pytest_padmm.nightly.plugin as p; p.setup(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.fixture
def repository(tmp_path, monkeypatch, project):
    monkeypatch.setenv("PYTHONPATH", f"{TESTS}:{ROOT}")
    made = Repository(tmp_path / "project", "cpu")
    (made.path / "tests" / "test_model.py").write_text(WITHOUT_TORCH)
    project.write(**{"tests/test_model": WITHOUT_TORCH})
    project.record()
    (project.path / "baselines").rename(made.path / "baselines")
    made.commit()
    return made


def test_nightly_is_green_then_red_and_publishes_both(repository):
    status, shown = repository.run("pytest_padmm", "nightly")
    assert status == 0
    assert "test_speed[cpu] PASSED" in shown
    assert shown.count("latency checks: 1 same") == 1
    assert len(list(repository.path.rglob("test_model.py"))) == 1  # or pytest would collect it
    bad = repository.commit("tests/test_model.py", "100", "110")
    status, shown = repository.run("pytest_padmm", "nightly", "--report", "night.md")
    assert status == 1
    assert f"caused by commit {bad[:7]}" in shown
    for text in ("1.10x slower", bad[:7]):
        assert text in (repository.path / "night.md").read_text()
    assert "1.10x slower" in (repository.path / ".asv" / "html" / "report.html").read_text()
    (graph,) = (repository.path / ".asv" / "html").glob("graphs/branch*/**/latency.*.json")
    assert [round(point[1] * 1e6) for point in json.loads(graph.read_text())] == [100, 110]


def test_a_package_with_generated_files_and_no_baselines(repository):
    shutil.rmtree(repository.path / "baselines")
    (package := repository.path / "src" / "ours").mkdir(parents=True)
    (package / "__init__.py").write_text("from . import _version, _built")
    (package / "_version.py").touch()
    repository.commit(".gitignore", ".asv/", ".asv/\n_version.py")
    repository.commit("tests/test_model.py", "from", "import ours\nfrom")
    (package / "_built.py").touch()  # which git neither tracks nor ignores
    status, shown = repository.run("pytest_padmm", "nightly", CI="true")
    assert (status, "the history starts here" in shown) == (0, True)


@pytest.mark.parametrize("choice", ["no_such_test", "skipped"])
def test_nightly_fails_when_nothing_was_measured(choice, repository):
    test = "import pytest\ndef test_skipped(strided): pytest.skip()\ndef"
    repository.commit("tests/test_model.py", "def", test)
    status, shown = repository.run("pytest_padmm", "nightly", "--", "-k", choice)
    assert status == 1
    assert "nothing was measured" in shown


def test_results_can_be_filed_under_the_commit_of_torch(repository, tmp_path, monkeypatch, capsys):
    pytorch = Repository(tmp_path / "pytorch", "cpu")
    commit = pytorch.commit()
    monkeypatch.chdir(repository.path)
    assert main(["nightly", "--pytorch", "../pytorch"]) == 4
    assert f"lacks {torch.version.git_version}" in capsys.readouterr().err

    built = f"import torch; torch.version.git_version = {commit!r}\n"
    built += "from pytest_padmm.cli import main; raise SystemExit(main())"
    (repository.path / "built.py").write_text(built)
    assert repository.run("built", "nightly", "--pytorch", "../pytorch")[0] == 0
    (result,) = repository.path.glob(f".asv/results-pytorch/*/{commit[:8]}-*.json")
    assert any(name.startswith("latency.") for name in json.loads(result.read_text())["results"])
