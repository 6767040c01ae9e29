"""Machines that lack something, and releases of torch outside the supported ones."""

import subprocess

import pytest
import torch

from pytest_padmm.cli import main

TEST = """
import torch

def test_mm(strided, inductor):
    inductor(torch.mm, strided((8, 8)), strided((8, 5))).assert_matches_eager()
"""
OLD_DRIVER = "int cuDriverGetVersion(int *v) { *v = 11000; return 0; } int cuInit() { return 0; }"
cuda_build = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")


@pytest.fixture
def run(pytester):
    """Run pytest in a new process, after some lines that prepare it."""

    def prepared(*args, first=""):
        pytester.makepyfile(test_a=TEST, prepare=first)
        return pytester.runpytest_subprocess("-p", "prepare", *args)

    return prepared


def refused(result, cause):
    result.stderr.fnmatch_lines([f"ERROR: {cause}"])
    return result.ret == 4


def test_with_no_compiler_and_no_triton_nothing_is_checked_and_the_run_says_why(run, monkeypatch):
    monkeypatch.setenv("CXX", "/nowhere/c++")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run("--padmm", first="import sys; sys.modules['triton'] = None")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*needs cpu: no C++ compiler was found*", "*checked nothing*"])


@cuda_build
def test_no_triton(run):
    result = run("--padmm-target=sm_90", first="import sys; sys.modules['triton'] = None")
    assert refused(result, "--padmm-target sm_90: triton is not installed")


@cuda_build
def test_no_visible_device(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert refused(run("--padmm-target=cuda"), "*since CUDA_VISIBLE_DEVICES is empty")


@cuda_build
def test_a_driver_that_is_too_old(run, pytester, monkeypatch):
    command = ["cc", "-shared", "-x", "c", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=OLD_DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(pytester.path), prepend=":")
    assert refused(run("--padmm-target=cuda", "-W", "error"), "*driver on your system is too old*")


def test_an_older_torch_is_refused(run):
    result = run("--padmm", first="import torch; torch.__version__ = '2.9.1'")
    assert refused(result, "torch 2.9.1 is too old: pytest-padmm supports torch 2.11 to 2.16")


def test_a_newer_torch_gets_a_warning_and_a_real_attempt(run):
    result = run("--padmm", first="import torch._inductor.compile_fx; torch.__version__ = '2.99.0'")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*torch 2.99.0 is newer than pytest-padmm knows*", "* passed*"])


def test_doctor_names_an_error_that_has_no_message(monkeypatch, capsys):
    def run_out_of_memory(*args, **kwargs):
        raise MemoryError

    monkeypatch.setattr("pytest_padmm.cli.doctor.TARGETS", ("cpu",))
    monkeypatch.setattr("pytest_padmm.tensors.factories.strided_tensor", run_out_of_memory)
    assert main(["doctor"]) == 1
    assert "cpu: does not work: MemoryError" in capsys.readouterr().out


def test_a_failed_tests_tensors_are_gone_before_the_next_one(project):
    project.write(
        test_a="""
        import gc, weakref, torch

        gc.disable()
        made = []

        def test_fails(padmm_target):
            held = [torch.ones(1)]
            made.append(weakref.ref(held[0]))
            raise MemoryError

        def test_after(padmm_target):
            gc.enable()
            assert made[0]() is None
        """
    )
    project.run().assert_outcomes(passed=1, failed=1)


def test_running_out_of_gpu_memory_fails_only_its_own_test(gpu, pytester):
    pytester.makepyfile(
        test_a="""
        import torch

        GB = 1 << 30

        def test_greedy(gpu):
            torch.cuda.set_per_process_memory_fraction(3 * GB / torch.cuda.mem_get_info()[1])
            held = []
            while True:
                held.append(torch.empty(GB // 4, dtype=torch.uint8, device=gpu))

        def test_after(gpu):
            assert torch.ones(2 * GB, dtype=torch.uint8, device=gpu)[-1] == 1
        """
    )
    result = pytester.runpytest_subprocess("--padmm", "--padmm-target=cuda")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED *test_greedy*OutOfMemory*"])
