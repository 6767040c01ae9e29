"""Targets, the marker, shipped suites, and runs that must not be green."""

import pytest
from conftest import NO_GPU

from pytest_padmm.plugin.config import options

PLAIN = "def test_it(padmm_target): assert padmm_target.device.type == 'cpu'"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--padmm-target=tpu"], "unknown value 'tpu'"),
        (["--padmm-threshold=fast"], "expected a percentage"),
        (["--padmm-threshold=-1"], "expected a percentage"),
        (["--padmm-threshold=nan"], "expected a percentage"),
        (["--padmm-missing=ignore"], "choose from fail, skip"),
        (["--padmm-suite=nothing"], "choose from all, *model_shapes"),
        (["--padmm-update"], "needs --padmm"),
        (["--padmm", "--padmm-update", "--padmm-update-new"], "not both"),
        (["--padmm", "--padmm-baselines=test_a.py"], "not a folder"),
        pytest.param(["--padmm-target=cuda"], "--padmm-target cuda: *GPU", marks=NO_GPU),
    ],
)
def test_misuse_is_exit_4(args, cause, project):
    project.write(test_a=PLAIN)
    result = project.run(*args)
    assert result.ret == 4
    result.stderr.fnmatch_lines([f"*{cause}*"])


@pytest.mark.parametrize(
    "arguments",
    ["'cpu'", "target='cpu'", "targets=['gpu']", "targets=[]", "capability='new'", "threshold=-2"],
)
def test_a_bad_marker_is_exit_4(arguments, project):
    project.write(test_a=f"import pytest\n@pytest.mark.padmm({arguments})\n{PLAIN}")
    result = project.run()
    assert result.ret == 4
    result.stderr.fnmatch_lines(["*test_a.py::test_it*@pytest.mark.padmm*"])


def test_the_marker_says_where_a_test_runs(project):
    project.write(
        test_a="""
        import pytest
        padmm = pytest.mark.padmm

        @padmm(targets="cpu", memory_gb=0.5)
        def test_runs(padmm_target): pass
        @padmm(targets=["cuda"])
        def test_elsewhere(padmm_target): pass
        @padmm(capability=(9, 0))
        def test_capability(padmm_target): pass
        @padmm(memory_gb=1e6)
        def test_memory(padmm_target): pass
        @padmm(nightly=True)
        def test_nightly(padmm_target): pass
        def test_gpu(gpu, strided): pass
        """
    )
    result = project.run("--padmm", "-v", "--strict-markers")
    result.assert_outcomes(passed=1, skipped=5)
    result.stdout.fnmatch_lines_random(
        [
            "*test_runs?cpu? PASSED*",
            "*test_gpu?cuda? SKIPPED*",
            "2 skipped: needs cuda*",
            "1 skipped: needs compute capability 9.0",
            "1 skipped: needs 1e+06 GB of memory",
            "1 skipped: nightly: add --padmm-nightly",
            "  cannot check timed decisions, Triton code or latency",
        ]
    )
    project.run("--padmm-nightly").assert_outcomes(passed=2, skipped=4)


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("def test_it(): pass", "no selected test uses its fixtures"),
        ("def test_it(gpu): pass\ndef test_other(): pass", "all its tests were skipped"),
        ("import pytest\ndef test_it(strided): pytest.skip()", "all its tests were skipped"),
    ],
)
def test_a_run_that_checked_nothing_fails(test, cause, small_project):
    small_project.write(test_a=test)
    result = small_project.run("--padmm")
    assert result.ret == 1
    result.stdout.fnmatch_lines([f"FAILED: --padmm checked nothing: {cause}"])


def test_listing_tests_is_no_failure(project):
    project.write(test_a=PLAIN)
    assert project.run("--padmm", "--collect-only").ret == 0


def test_ini_twins(project):
    project.write(test_a=PLAIN)
    project.pytester.makeini("[pytest]\npadmm = true\npadmm_target = CPU\npadmm_threshold = 5%")
    result = project.pytester.runpytest()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["target cpu: torch *"])


def test_a_shipped_suite_runs_anywhere_with_its_own_baselines(small_project):
    small_project.write(test_a=PLAIN)
    args = ["--padmm", "--padmm-suite", "shape_cases", "--padmm-missing=fail"]
    result = small_project.run(*args, "-k", "mm_all_odd or test_it")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["padding checks: 1 same"])


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs pytest's native TOML")
@pytest.mark.parametrize("threshold", ["5", "5.0", '"5%"'])
def test_native_toml_takes_a_number_and_a_single_name(threshold, pytester):
    pytester.makepyprojecttoml(
        f'[tool.pytest]\npadmm_threshold = {threshold}\npadmm_target = "cpu"'
    )
    chosen = options.read(pytester.parseconfig())
    assert (chosen.threshold, chosen.targets) == (5, ["cpu"])
    pytester.makepyprojecttoml("[tool.pytest]\npadmm_missing = 5")
    with pytest.raises(pytest.UsageError, match="padmm_missing"):
        options.read(pytester.parseconfig())
