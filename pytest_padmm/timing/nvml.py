"""What NVML says about a GPU. It is only read, and everything is unknown without it."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import pynvml
import torch

_THROTTLES = {
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "a hardware slowdown",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "its temperature",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "its temperature",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "a power brake",
}
_POWER_CAP_S = 1.0  # after full load an H100 leaves its cap in 0.6 s
# Utilisation is sampled over up to a second, so this process's own work can show for two.
_UNTIL_IDLE_S = 2.5
_POLL_S = 0.02
_USE_PERIOD_S = 0.25
_IDLE_PERCENT = 2
_LEAST_CONTEXT_BYTES = 64 << 20  # no process uses a GPU with less


class Nvml:
    def __init__(self, device: torch.device) -> None:
        self._handle = _handle(str(torch.cuda.get_device_properties(device).uuid))

    def _read(self, query: Callable[..., Any], *args: Any) -> Any:
        with contextlib.suppress(pynvml.NVMLError):
            return None if self._handle is None else query(self._handle, *args)
        return None

    @property
    def _reasons(self) -> int:
        reasons = self._read(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # drivers before 535 have it under its deprecated name
            reasons = self._read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return int(reasons or 0)

    @property
    def clocks_mhz(self) -> tuple[int | None, int | None]:
        """Of the SMs and of the memory."""
        read = functools.partial(self._read, pynvml.nvmlDeviceGetClockInfo)
        return read(pynvml.NVML_CLOCK_SM), read(pynvml.NVML_CLOCK_MEM)

    def throttling(self) -> str | None:
        """A power cap does not count: the function's own work can bring it on."""
        reasons = self._reasons
        causes = sorted({cause for bit, cause in _THROTTLES.items() if reasons & bit})
        return f"the GPU is throttled by {' and '.join(causes)}" if causes else None

    def cool_down(self) -> None:
        """Wait for the power cap that earlier work brought on to lift."""
        _wait_until(
            _POWER_CAP_S, lambda: not self._reasons & pynvml.nvmlClocksEventReasonSwPowerCap
        )

    def other_load(self) -> str | None:
        """Whether the GPU stays in use while this process leaves it alone.

        Process ids would not tell: a container sees other ones, and a process may be idle.
        """
        if self._handle is None or self._is_alone:
            return None
        time.sleep(_USE_PERIOD_S)  # until then the reading may date from before the load
        if _wait_until(_UNTIL_IDLE_S, lambda: self._use <= _IDLE_PERCENT):
            return None
        return f"another process is using the GPU ({self._use}% busy)"

    @property
    def _is_alone(self) -> bool:
        """Whether one process holds all the memory in use. A container hides other processes."""
        processes = self._read(pynvml.nvmlDeviceGetComputeRunningProcesses) or []
        memory = self._read(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        if len(processes) != 1 or memory is None:
            return False
        return bool(memory.used - (processes[0].usedGpuMemory or 0) < _LEAST_CONTEXT_BYTES)

    @property
    def _use(self) -> int:
        rates = self._read(pynvml.nvmlDeviceGetUtilizationRates)
        return int(rates.gpu) if rates else 0


def driver_version() -> str | None:
    return str(pynvml.nvmlSystemGetDriverVersion()) if _started() else None


@functools.cache
def _started() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


@functools.cache
def _handle(uuid: str) -> Any:
    """A MIG instance has a UUID of its own, and the clocks of the GPU that it is part of."""
    if not _started():
        return None
    with contextlib.suppress(pynvml.NVMLError):
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    with contextlib.suppress(pynvml.NVMLError):
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
    return None


def _wait_until(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return met
