"""Every stored check is either judged, or reported with the reason why not."""

import os
from pathlib import Path

import pytest

from pytest_padmm.cli import main
from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.gate.schema import reports

HEAD = "import os, unittest, pytest, torch\nfrom made_up_checks import cannot_tell, decide\n"
CI = "--padmm-missing=fail"


def write(project, body):
    project.write(test_a=HEAD + body)


def record(project, body, *args):
    write(project, body)
    project.record(*args)


def test_a_real_check_in_a_teardown_fails(project):
    body = """
@pytest.fixture
def gated(inductor, padding_baseline):
    yield (runs := [])
    padding_baseline.check(runs[0])

def test_it(gated, inductor):
    gated.append(inductor(torch.mm, *torch.ones(2, 5, 5), config={"force_shape_pad": True}))
"""
    record(project, body)
    assert project.run("--padmm", CI).ret == 0
    write(project, body.replace("True", "False"))
    result = project.run("--padmm")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["padding changed: *"])


def test_a_run_of_one_xfail_has_checked_nothing(project):
    write(project, "@pytest.mark.xfail(reason='known')\ndef test_it(decide): assert False")
    result = project.run("--padmm", "--padmm-report=a.json")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["1 xfailed: known", "*checked nothing: all its tests were xfail*"])
    assert [t.outcome for t in reports.read(project.path / "a.json").tests.values()] == ["xfailed"]


@pytest.mark.parametrize("fix", ["update", "accept"])
def test_a_lost_check_fails_in_ci_until_it_is_dropped(fix, project):
    record(project, "def test_it(decide): decide(7); decide(7)")
    write(project, "def test_it(decide): decide(7)")
    project.run("--padmm").assert_outcomes(skipped=1)
    result = project.run("--padmm", CI, "--padmm-report=a.json")
    result.stdout.fnmatch_lines(["padding check 2 is stored, but no longer made", "*1 failed*"])
    if fix == "update":
        project.run("--padmm", "--padmm-update")
    else:
        assert main(["accept", "a.json"]) == 0
    project.run("--padmm", CI).assert_outcomes(passed=1)


def test_a_test_that_starts_to_skip_as_cannot_tell_fails_in_ci(project):
    record(project, "def test_it(decide): decide(7)")
    write(project, "def test_it(decide, cannot_tell): cannot_tell()\ndef test_b(strided): pass")
    assert project.run("--padmm").ret == 0
    result = project.run("--padmm", CI)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["padding check 1 was not made: cpu cannot tell this"])


def test_inconclusive_may_fail_and_an_authors_skip_still_skips(project):
    write(
        project,
        "def test_a(strided, cannot_tell): cannot_tell()\n"
        "def test_b(strided): pytest.skip()\ndef test_c(strided): pass",
    )
    project.run("--padmm").assert_outcomes(passed=1, skipped=2)
    project.run("--padmm", "--padmm-inconclusive=fail").assert_outcomes(1, 1, 1)


def test_an_empty_entry_against_an_empty_run_is_no_check(project):
    record(project, "def test_it(decide): decide(None)")
    result = project.run("--padmm")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["padding checks: 1 empty", "*checked nothing*"])


def test_a_watched_test_that_skips_keeps_its_entry(project, monkeypatch):
    body = """
class Case(unittest.TestCase):
    def test_it(self):
        if "SKIP" in os.environ:
            self.skipTest("asked to")
        torch.compile(torch.mm)(*torch.ones(2, 5, 5))

def test_other(decide): decide(7)
"""
    record(project, body, "--padmm-watch")
    before = project.stored()
    monkeypatch.setenv("SKIP", "1")
    for flags in (["--padmm-update"], [CI]):
        project.run("--padmm", "--padmm-watch", *flags).assert_outcomes(passed=1, skipped=1)
    assert project.stored() == before
    assert len(before) == 2


def test_two_rootdirs_share_a_folder(project, monkeypatch):
    for root in ("x", "y"):
        project.write(**{f"{root}/test_{root}": HEAD + "def test_it(decide): decide(7)"})
        (project.path / root / "pytest.ini").write_text("[pytest]\npadmm_baselines = ../shared")
    for root in ("x", "y", "x"):
        monkeypatch.chdir(project.path / root)
        assert project.run("--padmm", "--padmm-update").ret == 0
    assert len(list(project.path.glob("shared/cpu/*/*.json"))) == 2


def test_accept_writes_where_the_gate_reads_and_refuses_an_outdated_report(project, capsys):
    project.pytester.makeini("[pytest]\npadmm_baselines = stored")
    record(project, "def test_it(decide): decide(7)")
    for extra in (0, 3):
        write(project, f"def test_it(decide): decide({extra})")
        project.run("--padmm", f"--padmm-report={extra}.json")
    assert main(["accept", "3.json"]) == 0
    assert main(["accept", "0.json"]) == 1
    assert "the baseline of its padding check 1 has changed since" in capsys.readouterr().out
    project.run("--padmm", CI).assert_outcomes(passed=1)


def test_a_symbolic_link_is_written_through(project):
    record(project, "def test_it(decide): decide(7)")
    project.baseline().symlink_to(project.baseline().rename(project.path / "real.json"))
    record(project, "def test_it(decide): decide(3)")
    assert project.baseline().is_symlink()
    assert "[0, 0, 3]" in (project.path / "real.json").read_text()


@pytest.mark.parametrize("name", ["\\ud800", "a\\0b"])
def test_a_name_that_a_file_cannot_hold_as_it_is(name, project):
    record(project, f"def test_it(decide): decide(7, '{name}')")
    write(project, f"def test_it(decide): decide(0, '{name}'); raise ValueError('{name}')")
    formats = [f"--padmm-report=a.{suffix}" for suffix in ("json", "md", "html")]
    assert project.run("--padmm", "--tb=no", "-rN", *formats).ret == 1
    assert "padding changed" in (project.path / "a.md").read_text()


def test_the_report_is_red_whenever_pytest_is(project):
    record(
        project, "def test_it(decide): decide(7)\ndef test_plain(): assert 'X' not in os.environ"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "X", "1")
        assert project.run("--padmm", "--padmm-report=a.md").ret == 1
    assert "padmm failed: 1 passed, 1 other failed" in (project.path / "a.md").read_text()


def test_a_flip_is_reported_once_and_the_buffers_after_it_are_judged(project):
    body = """
def test_it(strided, inductor, padding_baseline):
    def fn(a, b):
        return (a @ b).softmax(-1) @ b.t()
    timings = (1.13, 1)
    padding_baseline.check(inductor(fn, strided((40, 8)), strided((8, 1025)), timings=timings))
"""
    record(project, body)
    write(project, body.replace("1.13", "1.07"))
    result = project.run("--padmm", CI)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*judged on a compile with the baseline's*", "flip checks: 1 *"])
    changed = "timings=timings, config={'comprehensive_padding': False}"
    write(project, body.replace("1.13", "1.07").replace("timings=timings", changed))
    project.run("--padmm").stdout.fnmatch_lines(["stride padding changed: *", "*1 failed*"])


def test_a_flip_is_found_from_a_latency_baseline_alone(project):
    body = """
from simulated_timer import simulated_benchmark

def test_it(strided, inductor, simulated_benchmark):
    run = inductor(torch.mm, strided((8, 8)), strided((8, 9)), timings=(1.13, 1))
    simulated_benchmark(lambda run: 100, run)
    simulated_benchmark(lambda run: 100, run)
"""
    record(project, body)
    write(project, body.replace("1.13", "1.07"))
    result = project.run("--padmm", CI)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines_random(["flip checks: 1 flipped", "latency checks: 2 same"])


def test_a_module_that_is_skipped_whole_has_its_stored_checks_counted(any_project):
    body = "def test_it(decide): decide(7); decide(7)\ndef test_too(decide): decide(7)"
    any_project.write(test_b=HEAD + "def test_other(decide): decide(7)")
    record(any_project, body)
    write(any_project, "pytest.importorskip('no_such_module')\n" + body)
    result = any_project.run("--padmm", CI, "--padmm-report=a.md")
    assert result.ret == 0
    line = "stored checks were not made, since a module was skipped: 3 in test_a.py: could not im"
    result.stdout.fnmatch_lines([f"{line}*"])
    assert line[1:] in (any_project.path / "a.md").read_text().replace("`", "")


def test_a_credential_in_a_failure_reaches_no_report(project):
    body = """
URL = "https://me:" + "SEC" + "RET@host/model?token=SEC" + "RET"
def test_it(decide): raise OSError(f"cannot fetch {URL} now")
def test_plain(): raise OSError(URL)
"""
    write(project, body)
    project.run("--padmm", *(f"--padmm-report=a.{suffix}" for suffix in ("json", "md", "html")))
    for report in map(Path.read_text, project.path.glob("a.*")):
        assert "https://host/model" in report
        assert "SECRET" not in report


@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
def test_a_step_that_cannot_be_simulated_fails_in_ci(project):
    body = """
def meta(): return torch.empty(8, 8, device="meta")
def test_zeros(inductor, cost_baseline):
    def step(x):
        return x @ x * (1 / int(x.sum()))
    cost_baseline.check(inductor(step, meta()))
def test_values_first(inductor, cost_baseline):
    run = inductor(torch.mm, meta(), meta())
    print(run.output)
    cost_baseline.check(run)
def test_skipped_by_its_author(inductor, cost_baseline): pytest.skip("not today")
def test_needs_a_gpu(gpu, cost_baseline): raise AssertionError
def test_values_alone(inductor): inductor(torch.mm, meta(), meta()).assert_matches_eager()
def test_other(strided): pass
"""
    write(project, body)
    project.run("--padmm", target="sm_90").assert_outcomes(passed=1, skipped=5)
    project.run("--padmm", CI, target="cpu").assert_outcomes(passed=1, skipped=5)
    result = project.run("--padmm", CI, target="sm_90")
    result.assert_outcomes(passed=1, skipped=3, failed=2)
    result.stdout.fnmatch_lines(
        [
            "the step could not be simulated*test_a.py:7 raises ZeroDivisionError*",
            "the test ended before its cost check: sm_90 cannot tell values*",
        ]
    )
