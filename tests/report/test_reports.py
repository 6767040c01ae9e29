"""`--padmm-report`, and the commands that read reports."""

import json
import shutil
import subprocess
import sys

import browser
import pytest
from conftest import TESTS
from msgspec.structs import replace

from pytest_padmm.cli import main
from pytest_padmm.gate.schema import reports
from pytest_padmm.report import pages

MODULE = """
import os, pytest, torch
from simulated_timer import simulated_benchmark

def test_head(strided, inductor, padding_baseline, simulated_benchmark):
    config = {"force_shape_pad": "LOSE" not in os.environ}
    run = inductor(torch.mm, strided((4, 8)), strided((8, 5), layout="transposed"), config=config)
    run.assert_matches_eager()
    padding_baseline.check(run)
    simulated_benchmark(lambda run: 950 if run.matmuls[0].padded else 6600, run)

@pytest.mark.parametrize("name", ["<script>alert(1)</script> ``` $x^$"])
def test_speed(name, simulated_benchmark):
    simulated_benchmark(lambda: os.environ.get("US", 100))
    simulated_benchmark.compare(lambda: 50, lambda: os.environ.get("US", 100), baseline=True)
    assert "BREAK" not in os.environ
"""
HEAD = "test_a.py::test_head[cpu]"


@pytest.fixture
def recorded(project):
    project.write(test_a=MODULE)
    project.run("--padmm", "--padmm-update", "--padmm-report=a.json").assert_outcomes(passed=2)
    return project


@pytest.fixture
def regressed(recorded, monkeypatch):
    monkeypatch.setenv("LOSE", "1")
    monkeypatch.setenv("US", "120")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(recorded.path / "summary"))
    (recorded.path / "summary").write_text("earlier\n")
    options = [f"--padmm-report=b.{suffix}" for suffix in ("json", "md", "HTML")]
    recorded.run("--padmm", *options).assert_outcomes(failed=2)
    return recorded


def test_markdown_is_worst_first_and_appended_to_the_steps_summary(regressed):
    text = (regressed.path / "b.md").read_text()
    assert text.startswith("## padmm failed: 2 failed")
    assert text.index("x slower [6.9") < text.index("x slower [1.")
    assert "padding of" not in text
    assert "### Slower: ```` test_a.py::test_speed[<script>" in text
    assert "-empty_strided_cpu((4, 8), (8, 1), torch.float32)" in text
    assert (regressed.path / "summary").read_text() == "earlier\n" + text


def test_markdown_fits_a_comment():
    failure = reports.TestRecord("failed", "é" * 10_000)
    text = pages.markdown(reports.Report(1, {}, {f"t{n}": failure for n in range(100)}, []))
    assert 50_000 < len(text.encode()) <= 65_000
    assert f"{100 - text.count('### Failed')} more did not fit" in text


def test_the_page_opens_in_a_browser_with_its_plots_and_no_markup_of_a_test(regressed):
    page = regressed.path / "b.HTML"
    assert "http" not in page.read_text().replace("base64", "").split("<body>")[0]
    probe = "document.title = [...document.images].map(i => i.naturalWidth > 0).join()"
    page = shutil.copy(page, regressed.path / "probe.html")
    page.write_text(page.read_text() + f"<script>onload = () => {{ {probe} }}</script>")
    shown = browser.opened(page.as_uri(), regressed.path / "report.png")

    assert "<title>true,true,true</title>" in shown
    assert "&lt;script&gt;alert(1)" in shown
    assert shown.count("<script>") == 1


def test_a_failed_matmul_comes_with_a_script_that_runs(regressed):
    script = reports.read(regressed.path / "b.json").tests[HEAD].script
    assert "operand((8, 5), (1, 8))" in script
    assert "padmm" not in script
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "compiled: strides (5, 1)" in ran.stdout


def test_accepting_a_report_makes_its_run_green(regressed, capsys):
    assert main(["accept", "b.json", "test_head"]) == 0
    regressed.run("--padmm").assert_outcomes(passed=1, failed=1)
    assert main(["accept", "b.json"]) == 0
    regressed.run("--padmm").assert_outcomes(passed=2)
    assert "source" not in regressed.baseline().read_text()


@pytest.mark.parametrize("obstacle", ["BREAK", "DISTURBANCE"])
def test_a_broken_or_disturbed_test_is_not_accepted(obstacle, recorded, monkeypatch):
    before = recorded.baseline().read_text()
    monkeypatch.setenv("US", "200")
    monkeypatch.setenv(obstacle, "1")
    recorded.run("--padmm", "--padmm-report=b.json")
    assert main(["accept", "b.json"]) == 1
    recorded.run("--padmm", "--padmm-update", "-k", "speed").assert_outcomes(failed=1)
    assert recorded.baseline().read_text() == before


def test_another_measure_has_no_baseline(recorded):
    recorded.write(test_a=MODULE.replace('"US", 100)', '"US", 100), l2="warm"'))
    result = recorded.run("--padmm", "--padmm-missing=fail", "-k", "speed")
    result.stdout.fnmatch_lines(["no latency baseline*method kernel/cold*", "no ratio baseline*"])


def test_more_memory_fails_and_is_accepted(recorded, monkeypatch):
    monkeypatch.setenv("PEAK", "5000000")
    result = recorded.run("--padmm", "--padmm-report=b.json", "-k", "speed")
    result.stdout.fnmatch_lines(["peak memory: 0.00 MB -> 5.00 MB", "*1 failed*"])
    assert main(["accept", "b.json"]) == 0
    recorded.run("--padmm", "-k", "speed").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"folder": "cpu"', '"folder": "../elsewhere"', "names no baseline file"),
        ('"module": "test_a.py"', '"module": "/tmp/test_a.py"', "names no baseline file"),
        (
            '"padding", "name": "1", "status": "recorded"',
            '"x", "name": "1", "status": "lost"',
            "unknown kind of check: x",
        ),
        ('"format": 1', '"format": 2', "has format 2"),
        ('"errors": []', '"errors": [', "cannot read the report"),
    ],
)
def test_a_bad_report_is_refused(old, new, cause, recorded, capsys):
    path = recorded.path / "a.json"
    spaced = json.dumps(json.loads(path.read_text()))
    assert old in spaced
    path.write_text(spaced.replace(old, new))
    assert main(["accept", "a.json"]) == 4
    assert cause in capsys.readouterr().err


def test_compare_two_reports(regressed, capsys):
    assert main(["compare", "a.json", "a.json"]) == 0
    capsys.readouterr()
    assert main(["compare", "a.json", "b.json", "--report", "c.json"]) == 1
    shown = capsys.readouterr().out
    for words in (
        "padding changed: mm 4x8x5",
        "x slower [6.9",
        "ratio 1:",
        "padmm failed: 2 failed",
    ):
        assert words in shown
    assert json.loads((regressed.path / "c.json").read_text())["tests"][HEAD]["outcome"] == "failed"


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (lambda test: replace(test, error=2 * test.error), 0, "relative error"),
        (lambda test: replace(test, error=9 * test.error), 1, "relative error"),
        (lambda test: reports.TestRecord("failed", "output is wrong"), 1, "output is wrong"),
        (lambda test: reports.TestRecord("skipped", "no GPU"), 1, "no GPU"),
        (lambda test: replace(test, result=None), 1, "no longer makes its padding check 1"),
        (lambda test: None, 1, "not in the second run"),
    ],
)
def test_compare_sees_errors_and_lost_tests(change, status, words, recorded, capsys):
    report = reports.read(recorded.path / "a.json")
    tests = report.tests | {HEAD: change(report.tests[HEAD])}
    reports.write(
        recorded.path / "b.json", replace(report, tests={k: v for k, v in tests.items() if v})
    )
    capsys.readouterr()
    assert main(["compare", "a.json", "b.json"]) == status
    assert words in capsys.readouterr().out


def test_compare_two_revisions_needs_no_baseline(project, capsys, monkeypatch, request):
    def commit(text):
        project.write(test_a=text)
        for words in ("init -q", "add test_a.py", "-c user.name=t -c user.email=t commit -qm t"):
            subprocess.run(["git", *words.split()], check=True)

    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    commit(MODULE)
    commit(MODULE.replace('"US", 100', '"US", 110'))
    assert main(["compare", "HEAD~1", "HEAD", "--", "--padmm-target=cpu", "-k", "speed"]) == 1
    assert "latency: 100 us -> 110 us, 1.10x slower" in capsys.readouterr().out.replace(
        "99.9 us", "100 us"
    )
    assert not (project.path / "baselines").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("compare nothing HEAD", "nothing is no .json report, Python interpreter or git revision"),
        ("compare gone.json gone.json", "cannot read the report gone.json"),
        ("compare a b --report out.txt", "must end in .json, .md, .html"),
        ("accept", "the following arguments are required"),
    ],
)
def test_misuse_of_the_command_is_exit_4(words, cause, project, capsys):
    assert main(words.split()) == 4
    assert cause in capsys.readouterr().err


def test_a_report_that_cannot_be_written_fails_the_run(recorded):
    result = recorded.run("--padmm", "--padmm-report=test_a.py/out.json", "-k", "speed")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["FAILED: cannot write the report *out.json*"])


def test_doctor_tries_each_target(capsys, monkeypatch):
    monkeypatch.setattr("pytest_padmm.cli.doctor.TARGETS", ("cuda", "cpu"))
    assert main(["doctor"]) == 0
    names, cuda, cpu = (
        line for line in capsys.readouterr().out.splitlines() if "note:" not in line
    )
    assert cuda == "cuda: works" or "GPU" in cuda
    assert cpu == "cpu: works"
    assert names.startswith("private names of torch: 0 of ")
