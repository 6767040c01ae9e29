"""What other drivers, profilers and GPUs do, as their documents state it."""

import types

import pynvml
import pytest
import torch

from pytest_padmm.compile.targets import Target
from pytest_padmm.compile.triton_autotuner import does_not_fit
from pytest_padmm.plugin.checks import environment
from pytest_padmm.timing import meters, nvml
from pytest_padmm.timing.meters import KernelRecord
from suites.marks import beyond

GPU = Target("cuda", torch.device("cuda", 0))


def has_gpu(monkeypatch, name="", capability=(9, 0), **facts):
    facts = types.SimpleNamespace(uuid="u", **facts)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: facts)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)


@pytest.mark.parametrize("dropped", range(4))
def test_the_first_records_of_a_trace_may_be_lost(dropped):
    names = ["complex"] * 3 + ["complex", "gemm"] * 2
    kernels = [KernelRecord(at, 1, name) for at, name in enumerate(names)][dropped:]
    calls = meters.split_by_call(kernels, 2)
    assert [[each.name for each in call] for call in calls] == [["gemm"]] * 2


def test_a_profiler_that_cannot_start_is_no_error(monkeypatch):
    def refuse(self):
        raise AssertionError("No activities specified for the profiler")

    monkeypatch.setattr(meters.profile, "__enter__", refuse)
    with pytest.raises(meters.NoProfiler, match="does not start"), meters.profiling():
        pass


def test_a_mig_instance_under_an_old_driver_is_seen_throttled(monkeypatch):
    def refuse(*args):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    has_gpu(monkeypatch)
    monkeypatch.setattr(nvml, "_initialise", lambda: True)
    monkeypatch.setattr(nvml, "_handle", nvml._handle.__wrapped__)
    for name, answer in {
        "GetHandleByUUID": lambda uuid: "instance" if uuid == "MIG-u" else refuse(),
        "GetDeviceHandleFromMigDeviceHandle": {"instance": "gpu"}.get,
        "GetCurrentClocksEventReasons": refuse,
        "GetCurrentClocksThrottleReasons": {"gpu": pynvml.nvmlClocksThrottleReasonHwSlowdown}.get,
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answer)
    assert "a hardware slowdown" in nvml.Nvml(GPU.device).throttling()


def test_rocm_has_no_capability_and_may_have_no_name(monkeypatch):
    facts = {"gcnArchName": "gfx942:sramecc+", "multi_processor_count": 304}
    has_gpu(monkeypatch, "AMD Radeon Graphics", (9, 4), **facts)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert GPU.capability is None
    assert environment.folder(GPU) == "amd-radeon-graphics-gfx942-304"


def test_the_suites_skip_what_a_t4_cannot_compile(monkeypatch):
    has_gpu(monkeypatch, capability=(7, 5), multi_processor_count=40)
    assert "bfloat16" in beyond(GPU, {}, [torch.ones(1, dtype=torch.bfloat16)])
    assert "68 SMs" in beyond(GPU, {"max_autotune": True}, [])
    assert beyond(GPU, {}, [torch.ones(1)]) is None


def test_a_config_that_tritons_autotuner_passes_over_is_passed_over():
    autotuner = pytest.importorskip("triton.runtime.autotuner")
    errors = pytest.importorskip("triton.compiler.errors")
    assert does_not_fit(autotuner.PTXASError("too many registers"))
    assert does_not_fit(errors.CompileTimeAssertionFailure(None, None, "BLOCK is too small"))
    assert not does_not_fit(ValueError("wrong"))


@pytest.mark.parametrize(("others_bytes", "is_disturbed"), [(0, False), (500 << 20, True)])
def test_a_neighbour_that_a_container_hides_is_seen(others_bytes, is_disturbed, monkeypatch):
    has_gpu(monkeypatch)
    monkeypatch.setattr(nvml, "_handle", lambda uuid: "gpu")
    monkeypatch.setattr(nvml, "_UNTIL_IDLE_S", 0)
    answers = {
        "ComputeRunningProcesses": [types.SimpleNamespace(usedGpuMemory=1 << 30)],
        "MemoryInfo": types.SimpleNamespace(used=(1 << 30) + others_bytes),
        "UtilizationRates": types.SimpleNamespace(gpu=90),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda *args, answer=answer: answer)
    assert bool(nvml.Nvml(GPU.device).other_load()) == is_disturbed
