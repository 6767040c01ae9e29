"""Recording and comparing decisions, as a user does it."""

import json
import shlex

import pytest
from conftest import SERIES

MODULE = """
import os, pytest, torch

@pytest.mark.parametrize("n", [{sizes}])
def test_mm(n, strided, inductor, padding_baseline):
    timings = eval(os.environ.get("TIMINGS", "2, 1"))
    run = inductor(torch.mm, strided((8, 8)), strided((8, n)), timings=timings)
    padding_baseline.check(run)
    if os.environ.get("FAIL") == str(n):
        assert False
    if os.environ.get("SKIP") == str(n):
        pytest.skip("asked to")
"""
MADE_UP = """
import pytest
from made_up_checks import decide

@pytest.mark.parametrize("n", [{sizes}])
def test_mm(n, decide):
    decide(7)
"""
NINE, TEN = "test_mm[9-cpu]", "test_mm[10-cpu]"


def write(project, sizes="9, 10"):
    project.write(test_a=MODULE.format(sizes=sizes))


def padding(project, test, **where):
    return project.stored(**where)[test]["padding"]["1"]["products"][0]["padding"]


@pytest.fixture
def recorded(project):
    write(project)
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=2)
    return project


def test_record_pass_fail_and_accept(any_project, monkeypatch):
    project = any_project
    write(project)
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=2)
    assert (padding(project, NINE), padding(project, TEN)) == ([0, 0, 3], [0, 0, 2])
    before = project.baseline().read_bytes()

    monkeypatch.setenv("TIMINGS", "1, 2")
    result = project.run("--padmm", "--junitxml=junit.xml")
    assert result.ret == 1
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        [
            "padding changed: mm 8x8x9 float32 (test_a.py:6, forward)",
            "  baseline, torch 2.*: N 9 -> 12, timed (plain 2000 us, padded 1000 us)",
            "  now,      torch 2.*: not padded, timed *",
            "accept with: pytest --padmm --padmm-update *'test_a.py::test_mm[[]9-cpu[]]'",
            "*= padmm =*",
            "padding checks: 2 changed",
        ]
    )
    assert "padding changed" in (project.path / "junit.xml").read_text()
    assert project.baseline().read_bytes() == before

    command = next(line for line in result.outlines if line.startswith("accept") and NINE in line)
    project.pytester.runpytest(*shlex.split(command)[3:]).assert_outcomes(passed=1)
    assert (padding(project, NINE), padding(project, TEN)) == ([0, 0, 0], [0, 0, 2])


def test_without_the_flag_baselines_are_not_read(recorded):
    recorded.baseline().write_text("broken")
    result = recorded.run()
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*= padmm =*")


def test_gaining_padding_fails_too(project, monkeypatch):
    write(project, "9")
    monkeypatch.setenv("TIMINGS", "1, 2")
    project.run("--padmm", "--padmm-update")
    monkeypatch.delenv("TIMINGS")
    project.run("--padmm").assert_outcomes(failed=1)


def test_a_flip_within_noise_is_unstable_and_passes(project, monkeypatch):
    write(project, "9")
    monkeypatch.setenv("TIMINGS", "1.13, 1")
    project.run("--padmm", "--padmm-update")
    monkeypatch.setenv("TIMINGS", "1.07, 1")
    result = project.run("--padmm")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["  unstable: mm 8x8x9*not padded, unlike in the baseline"])
    monkeypatch.setenv("TIMINGS", "0.8, 1")
    project.run("--padmm").assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("ci", "args", "outcome"),
    [
        ("", [], "skipped"),
        ("true", [], "failed"),
        ("true", ["--padmm-missing=skip"], "skipped"),
        ("", ["--padmm-missing=fail"], "failed"),
        ("", ["-o", "padmm_missing=fail"], "failed"),
    ],
)
def test_a_missing_baseline(ci, args, outcome, project, monkeypatch):
    write(project, "9")
    monkeypatch.setenv("CI", ci)
    result = project.run("--padmm", *args)
    result.assert_outcomes(**{outcome: 1})
    assert result.ret == (outcome == "failed")
    result.stdout.fnmatch_lines(["padding checks: 1 missing"])
    assert not (project.path / "baselines").exists()


def test_update_new_records_only_what_is_missing(recorded, monkeypatch):
    write(recorded, "9, 10, 11")
    monkeypatch.setenv("TIMINGS", "1, 2")
    recorded.run("--padmm", "--padmm-update-new").assert_outcomes(passed=1, failed=2)
    assert (padding(recorded, NINE), padding(recorded, "test_mm[11-cpu]")) == ([0, 0, 3], [0, 0, 0])


@pytest.mark.parametrize(
    ("variable", "args"),
    [("FAIL", []), ("SKIP", []), ("", ["-k", "10"]), ("", [f"test_a.py::{TEN}"])],
)
def test_an_update_leaves_other_tests_entries(variable, args, recorded, monkeypatch):
    monkeypatch.setenv("TIMINGS", "1, 2")
    monkeypatch.setenv(variable or "UNUSED", "9")
    result = recorded.run("--padmm", "--padmm-update", *args)
    assert (padding(recorded, NINE), padding(recorded, TEN)) == ([0, 0, 3], [0, 0, 0])
    result.stdout.no_fnmatch_line("*are gone*")


def test_a_failed_teardown_records_nothing(project):
    write(project, "9")
    project.write(conftest="import pytest\n@pytest.fixture(autouse=True)\ndef f():\n yield\n 1 / 0")
    project.run("--padmm", "--padmm-update").assert_outcomes(passed=1, errors=1)
    assert not project.baseline().exists()


def test_gone_tests_are_reported_and_dropped_by_a_full_update(small_project):
    project = small_project
    project.write(test_a=MADE_UP.format(sizes="9, 10, 11"), test_b=MADE_UP.format(sizes="9"))
    project.record()
    project.write(test_a=MADE_UP.format(sizes="9, 11"))
    (project.path / "test_b.py").unlink()

    result = project.run("--padmm", "--padmm-update", "-k", "9")
    result.stdout.fnmatch_lines(["*are gone*", "  cpu: test_a.py::*10-cpu*", "  cpu: test_b.py::*"])
    assert len(project.stored()) == 3
    project.run("--padmm", "--padmm-update")
    assert set(project.stored()) == {NINE, "test_mm[11-cpu]"}
    assert not project.baseline("test_b").exists()


def test_another_torch_is_compared_with_the_nearest_older_first(recorded, monkeypatch):
    content = json.loads(recorded.baseline().read_text())
    recorded.baseline().unlink()

    def store(version):
        path = recorded.baseline(series=f"torch-{version}")
        path.parent.mkdir()
        content["versions"]["torch"] = f"{version}.0"
        path.write_text(json.dumps(content))

    monkeypatch.setenv("TIMINGS", "1, 2")
    for version, used in [("2.99", "2.99"), ("2.30", "2.30"), ("2.9", "2.9"), ("2.10", "2.10")]:
        store(version)
        recorded.run("--padmm", "-k", "9").stdout.fnmatch_lines([f"  baseline, torch {used}.0: *"])

    recorded.run("--padmm", "--padmm-update", "-k", "9")
    assert list(recorded.stored(series=SERIES)) == [NINE]
    assert padding(recorded, NINE, series="torch-2.10") == [0, 0, 3]
    recorded.run("--padmm").assert_outcomes(passed=1, failed=1)  # the other test is still gated


def test_a_broken_file_fails_and_is_not_overwritten(recorded):
    recorded.baseline().write_text(cut := recorded.baseline().read_text()[:200])
    for args in ([], ["--padmm-update"]):
        result = recorded.run("--padmm", *args)
        result.assert_outcomes(failed=2)
        result.stdout.fnmatch_lines(["cannot read the baseline *test_a.json: *"])
    assert recorded.baseline().read_text() == cut


@pytest.mark.parametrize("ini", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_the_folder_may_be_anywhere(inside, ini, project, tmp_path, monkeypatch):
    write(project, "9")
    if ini:
        project.pytester.makeini("[pytest]")
    folder = "stored" if inside else str(tmp_path / "stored")
    project.run("--padmm", "--padmm-baselines", folder, "--padmm-update")
    assert (project.path / folder / "cpu" / SERIES / "test_a.json").exists()
    project.run("--padmm", "--padmm-baselines", folder).assert_outcomes(passed=1)


def test_several_checks_in_a_test_and_stride_padding(project, monkeypatch):
    project.write(
        test_a="""
        import os, torch

        def test_it(strided, inductor, padding_baseline):
            x = strided((2, 16, 2047))
            padding_baseline.check(inductor(torch.neg, x))
            config = {"pad_outputs": "OFF" not in os.environ}
            padding_baseline.check(inductor(torch.neg, x, config=config), name="outputs")
        """
    )
    project.run("--padmm", "--padmm-update")
    assert set(project.stored()["test_it[cpu]"]["padding"]) == {"1", "outputs"}
    monkeypatch.setenv("OFF", "1")
    project.run("--padmm").stdout.fnmatch_lines(
        [
            "stride padding changed: buffer (2, 16, 2047) float32 (forward)",
            "  baseline, *: strides (32752, 2047, 1) -> (32768, 2048, 1)",
            "  now, *: not padded",
            "padding checks: 1 changed, 1 empty",
        ]
    )
