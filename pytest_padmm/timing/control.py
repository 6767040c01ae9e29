"""Time fixed work beside a measurement, to tell a slow machine from a slow change."""

import hashlib
import statistics
import timeit

import torch

from . import meters
from .blocking_kernel import BlockingKernel
from .l2_flush import L2Flush, Workload
from .nvml import Nvml
from .samples import ControlTimes

_SIZE = 4096
_CALLS, _WARM_UP_CALLS = 10, 2
_REST_S = 200e-6
# A busy host needs a longer wait, or its own delay would count as the GPU's time.
_WAITS_S = (200e-6, 2e-3, 20e-3)


class Controls:
    """The fixed workloads: a matmul that draws as much power as any, a copy, and a host loop."""

    def __init__(self, device: torch.device, nvml: Nvml) -> None:
        self._device, self._nvml = device, nvml
        self.disturbance: str | None = None
        seeded = torch.Generator(device).manual_seed(0)  # the values decide the power
        size = (3, _SIZE, _SIZE)
        self._matrices = torch.randn(size, dtype=torch.float16, device=device, generator=seeded)
        BlockingKernel(device, 1, 0).submit(self._multiply)  # loading both kernels takes a while

    def _multiply(self) -> None:
        left, right, result = self._matrices
        torch.mm(left, right, out=result)

    def _copy(self) -> None:
        self._matrices[2].copy_(self._matrices[0])

    def measure(self) -> ControlTimes:
        matmul_us, matmul_mhz = self._time(self._multiply)
        copy_us, _ = self._time(self._copy)
        loops = timeit.repeat(lambda: sorted(map(str, range(1000))), repeat=_CALLS, number=1)
        host_us = statistics.median(loops) * 1e6
        uuid = str(torch.cuda.get_device_properties(self._device).uuid)
        gpu = hashlib.sha256(uuid.encode()).hexdigest()[:8]
        return ControlTimes(matmul_us, copy_us, host_us, matmul_mhz, *self._nvml.clocks_mhz, gpu)

    def _time(self, call: Workload) -> tuple[float, float | None]:
        for wait_s in _WAITS_S:
            blocker = BlockingKernel(self._device, _CALLS, wait_s)
            flush = L2Flush(self._device, cold_l2=True, rest_s=_REST_S)
            times = meters.event_times_us(flush, [call] * _CALLS, blocker)
            if not (blocker.ended_early or flush.stalled):
                break
        else:
            self.disturbance = "the machine is too busy to time the controls"
        return statistics.median(times[_WARM_UP_CALLS:]), blocker.clock_mhz(_WARM_UP_CALLS)
