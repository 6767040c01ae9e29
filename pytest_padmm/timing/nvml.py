"""Read a GPU's state through NVML. Nothing is set, and without NVML everything is unknown."""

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
_UTILISATION_PERIOD_S = 0.25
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
    def _throttle_reasons(self) -> int:
        reasons = self._read(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # drivers before 535 have it under its deprecated name
            reasons = self._read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return int(reasons or 0)

    @property
    def clocks_mhz(self) -> tuple[int | None, int | None]:
        """The SM clock and the memory clock."""
        read = functools.partial(self._read, pynvml.nvmlDeviceGetClockInfo)
        return read(pynvml.NVML_CLOCK_SM), read(pynvml.NVML_CLOCK_MEM)

    def throttling(self) -> str | None:
        """Say why the GPU is throttled. A power cap does not count: the function may cause it."""
        reasons = self._throttle_reasons
        causes = sorted({cause for bit, cause in _THROTTLES.items() if reasons & bit})
        return f"the GPU is throttled by {' and '.join(causes)}" if causes else None

    def cool_down(self) -> None:
        """Wait for a power cap from earlier work to lift."""
        power_cap = pynvml.nvmlClocksEventReasonSwPowerCap
        _wait_until(_POWER_CAP_S, lambda: not self._throttle_reasons & power_cap)

    def other_load(self) -> str | None:
        """Return a message if the GPU stays busy while this process leaves it alone.

        Process ids would not tell: a container sees other ones, and a process may be idle.
        """
        if self._handle is None or self._is_alone:
            return None
        time.sleep(_UTILISATION_PERIOD_S)  # until then the reading may date from before the load
        if _wait_until(_UNTIL_IDLE_S, lambda: self._utilisation <= _IDLE_PERCENT):
            return None
        return f"another process is using the GPU ({self._utilisation}% busy)"

    @property
    def _is_alone(self) -> bool:
        """True if one process holds all the memory in use. A container hides other processes."""
        processes = self._read(pynvml.nvmlDeviceGetComputeRunningProcesses) or []
        memory = self._read(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        if len(processes) != 1 or memory is None:
            return False
        return bool(memory.used - (processes[0].usedGpuMemory or 0) < _LEAST_CONTEXT_BYTES)

    @property
    def _utilisation(self) -> int:
        rates = self._read(pynvml.nvmlDeviceGetUtilizationRates)
        return int(rates.gpu) if rates else 0


def driver_version() -> str | None:
    return str(pynvml.nvmlSystemGetDriverVersion()) if _initialise() else None


@functools.cache
def _initialise() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


@functools.cache
def _handle(uuid: str) -> Any:
    """Find a GPU's handle. A MIG instance has its own UUID, but the clocks of its whole GPU."""
    if not _initialise():
        return None
    with contextlib.suppress(pynvml.NVMLError):
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    with contextlib.suppress(pynvml.NVMLError):
        instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
    return None


def _wait_until(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_S)
    return True
