"""What the `gpu_benchmark` fixture returns."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..gate import latency
from ..gate.records import Dims, Latency
from ..report import messages
from ..run import Run
from ..timing import kernels
from ..timing.lock import GpuLock
from ..timing.samples import Measurement, Ratio
from .ledger import Ledger


class GpuBenchmark:
    def __init__(
        self, device: torch.device, lock: GpuLock, ledger: Ledger | None, threshold: float
    ) -> None:
        self._device, self._lock, self._ledger, self._threshold = device, lock, ledger, threshold
        self.measurement: Measurement | None = None

    def __call__(self, fn: Callable[..., Any], *args: Any, name: str | None = None) -> Any:
        """Return `fn(*args)`. With --padmm, a slowdown fails the test when its body ends."""
        __tracebackhide__ = True
        result = fn(*args)
        if self._ledger is not None:
            self._gate(self._ledger, self._ledger.open_check("latency", name), fn, args)
        return result

    def compare(self, reference: Callable[[], Any], candidate: Callable[[], Any]) -> Ratio:
        """Measure two callables interleaved. This needs no baseline."""
        first, second = kernels.measure([reference, candidate], self._device, self._lock)
        return Ratio(first, second, self._threshold)

    def _gate(
        self, ledger: Ledger, name: str, fn: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        __tracebackhide__ = True
        stored = ledger.stored("latency", name)
        known = [each for each in stored.record if each.method == kernels.METHOD] if stored else []
        if not known and ledger.recording:
            others = fn.other_outcomes() if isinstance(fn, Run) else ()
            seen = self._measure(fn, args)
            kept = self.measurement
            ledger.record("latency", name, (seen, *(self._measure(run, args) for run in others)))
            self.measurement = kept
        elif not known:
            self._measure(fn, args)
            ledger.note_missing("latency", name)
        else:
            unstable = isinstance(fn, Run) and any(product.unstable for product in fn.products)
            before = latency.comparable(known, _outcome(fn), unstable)
            if before is None:
                text = "latency: none is stored for this outcome of an unstable decision"
                ledger.note("latency", name, "inconclusive", text)
                return
            judged = latency.confirmed(before, lambda: self._measure(fn, args), self._threshold)
            ledger.note("latency", name, judged.verdict, messages.latency(judged))

    def _measure(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> Latency:
        (measured,) = kernels.measure([functools.partial(fn, *args)], self._device, self._lock)
        self.measurement = measured
        low, high = measured.interval_us
        return Latency(
            method=measured.method,
            median_us=round(measured.median_us, 3),
            interval_us=(round(low, 3), round(high, 3)),
            kernels_us={name: round(time, 3) for name, time in measured.kernels_us.items()},
            outcome=_outcome(fn),
        )


def _outcome(fn: Callable[..., Any]) -> tuple[Dims, ...]:
    return tuple(product.padding for product in fn.products) if isinstance(fn, Run) else ()
