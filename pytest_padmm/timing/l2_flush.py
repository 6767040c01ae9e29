"""Make calls one at a time, each from the same state of the device."""

import time
from collections.abc import Callable, Sequence

import torch

from .. import garbage_collector

Workload = Callable[[], object]

# Summing this dtype is a kernel that hardly anything else runs, so it also separates calls
# in a trace. Reading leaves no dirty lines, whose write-back the next kernel would pay for.
_FLUSH_DTYPE = torch.complex128
_FLUSH_ROW = 1024
# A GPU that serves another process switches to it for a millisecond or two at a time.
_STALL_S = 400e-6
_SLOWEST_BYTES_PER_S = 250e9
_STALLED_SHARE = 0.25


class L2Flush:
    def __init__(self, device: torch.device, cold_l2: bool, rest_s: float) -> None:
        self._device, self._rest_s = device, rest_s
        cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        rows = 2 * cache_bytes // (_FLUSH_ROW * _FLUSH_DTYPE.itemsize) if cold_l2 else 1
        self._flushed = torch.zeros(rows, _FLUSH_ROW, dtype=_FLUSH_DTYPE, device=device)
        self._sums = self._flushed.sum(1)
        self._round_trips: list[float] = []
        self.wait()

    def wait(self) -> None:
        """Wait until every stream is idle."""
        torch.cuda.synchronize(self._device)

    def _flush(self) -> None:
        torch.sum(self._flushed, 1, out=self._sums)
        self.wait()

    def run_calls(self, calls: Sequence[Workload], lead_in: int = 0) -> None:
        """Make each call after one flush and before a rest. Start with `lead_in` spare flushes."""
        with garbage_collector.paused():
            for _ in range(lead_in):
                self._flush()
            for call in calls:
                start = time.perf_counter()
                self._flush()
                self._round_trips.append(time.perf_counter() - start)
                call()
                self.wait()
                rested = time.perf_counter() + self._rest_s
                while time.perf_counter() < rested:  # a core that slept launches slowly
                    pass

    @property
    def stalled(self) -> bool:
        """True if the flushes often had to wait for the GPU."""
        limit = self._flushed.nbytes / _SLOWEST_BYTES_PER_S + _STALL_S
        late = [trip for trip in self._round_trips[1:] if trip > limit]
        return len(late) >= _STALLED_SHARE * len(self._round_trips)
