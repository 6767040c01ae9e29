"""Queue a call's kernels behind a kernel that waits, and measure the SM clock during the call.

Queued kernels run back to back however slow the host is. Under matrix instructions a GPU
lowers its clock within microseconds, by an amount that differs from chip to chip and that
NVML does not show: an H100 that reports 1980 MHz runs a large matmul at about 1600.
"""

import importlib.util
import time
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

KERNEL = "padmm_read_clock"
_LATE = 1.2  # a call that took this much longer than the median waited for the host
_LATE_SHARE = 0.25


class BlockingKernel:
    """A blocker for up to `capacity` calls. Without CUDA and Triton, it only makes the calls."""

    def __init__(self, device: torch.device, capacity: int, wait_s: float) -> None:
        self._wait_ns, self._calls, self._late_calls = int(wait_s * 1e9), 0, 0
        self._readings = None
        if torch.version.cuda and importlib.util.find_spec("triton"):
            from .clock_reading import SLOTS, padmm_read_clock

            size = (2 * capacity, SLOTS.value, 2)
            self._readings = torch.zeros(size, dtype=torch.int64, device=device)
            sms = torch.cuda.get_device_properties(device).multi_processor_count
            self._launch = padmm_read_clock[(sms,)]

    def submit(self, call: Callable[[], object]) -> None:
        self._read_clock(2 * self._calls, self._wait_ns)
        start_ns = time.perf_counter_ns()
        call()
        self._late_calls += time.perf_counter_ns() - start_ns > self._wait_ns
        self._read_clock(2 * self._calls + 1, 0)
        self._calls += 1

    @property
    def ended_early(self) -> bool:
        """True if the wait was often over before the host had launched the whole call."""
        return self._readings is not None and self._late_calls >= _LATE_SHARE * self._calls

    def _read_clock(self, row: int, wait_ns: int) -> None:
        if self._readings is not None:
            self._launch(self._readings, row, wait_ns, num_warps=1)

    def clock_mhz(self, skip: int) -> float | None:
        """Return the mean clock over the SMs, and over the calls after the first `skip`."""
        if self._readings is None:
            return None
        readings = self._readings[2 * skip : 2 * self._calls].cpu().numpy()
        before, after = readings[0::2], readings[1::2]
        seen = (before[..., 1] > 0) & (after[..., 1] > 0)
        return mean_mhz(*(after - before)[seen].T) if seen.any() else None


def mean_mhz(cycles: NDArray[np.int64], ns: NDArray[np.int64]) -> float | None:
    """Return the mean clock, ignoring spans in which the cycles or the time show a delay."""
    on_time = (cycles > 0) & (cycles <= _LATE * np.median(cycles)) & (ns <= _LATE * np.median(ns))
    return float(1000 * cycles[on_time].sum() / ns[on_time].sum()) if on_time.any() else None
