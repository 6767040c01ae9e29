"""`padmm compare` and `padmm merge` judge as the gate would."""

import pytest

from pytest_padmm.cli import main

HEAD = """
import os, pytest
from made_up_checks import decide
from simulated_timer import simulated_benchmark
"""
TESTS = """
def test_one(decide): decide(7)
def test_two(simulated_benchmark): simulated_benchmark(lambda: 9)
"""


@pytest.fixture
def report(project):
    def made(name, body, *args, edit=("", "")):
        project.write(test_a=HEAD + body)
        project.run("--padmm", f"--padmm-report={name}", *args)
        (project.path / name).write_text((project.path / name).read_text().replace(*edit))
        return name

    return made


@pytest.mark.parametrize(
    ("before", "now", "cause"),
    [
        ("", "def test_new(decide): assert 0, 'is wrong'", "is wrong"),
        ("", "def test_plain(): assert 0", "1 that use none of the fixtures"),
        ("", "import no_such_module", "could not be collected"),
        ("def test_stop(): raise KeyboardInterrupt", "", "the first run: pytest was interrupted"),
        ("", "def test_one(decide): pytest.xfail('known')", "it is now xfailed: known"),
    ],
)
def test_compare_fails_with_the_cause(before, now, cause, report, capsys, project, monkeypatch):
    run = project.pytester.runpytest
    monkeypatch.setattr(project.pytester, "runpytest", lambda *a: run(*a, no_reraise_ctrlc=True))
    names = report("a.json", TESTS + before), report("b.json", TESTS + now)
    capsys.readouterr()
    assert main(["compare", *names]) == 1
    assert cause in capsys.readouterr().out


def test_compare_needs_one_gpu_and_a_latency_verdict(report, capsys, monkeypatch):
    report("a.json", TESTS)
    assert main(["compare", "a.json", report("b.json", TESTS)]) == 0
    report("c.json", TESTS, edit=('"folder":"cpu"', '"folder":"nvidia-a100"'))
    monkeypatch.setenv("DISTURBANCE", "another process")
    report("d.json", TESTS)
    for name, cause in [("c.json", "on cpu and nvidia-a100"), ("d.json", "reached a verdict")]:
        capsys.readouterr()
        assert main(["compare", "a.json", name]) == 1
        assert cause in capsys.readouterr().out


def test_merge_refuses_what_is_not_one_whole_run(report, capsys):
    report("1.json", TESTS, "-k", "one", "--padmm-shard=1/2")
    report("2.json", TESTS, "-k", "two", "--padmm-shard=2/2")
    report("old.json", TESTS, "-k", "two", "--padmm-shard=2/2", edit=('"torch":"2.', '"torch":"1.'))
    report("unstated.json", TESTS, "-k", "one")
    assert main(["merge", "1.json", "2.json"]) == 0
    for words, cause in [
        ("1.json", "of 2 shards, these are absent: 2"),
        ("1.json old.json", "shards must use one torch version"),
        ("unstated.json --shards 2", "the run has 2 shards, and there are 1 reports"),
    ]:
        assert main(["merge", *words.split()]) == 4
        assert cause in capsys.readouterr().err
