"""What the `gpu_benchmark` fixture returns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ..gate.results import Subject
from ..timing.methods import Method
from ..timing.paired import Ratio
from ..timing.samples import Measurement
from ..timing.timer import Timer
from .latency import LatencyCheck, check_ratio
from .ledger import Ledger


class GpuBenchmark:
    def __init__(
        self,
        timer: Timer,
        ledger: Ledger | None,
        threshold: float,
        skip_later: Callable[[str], None],
    ) -> None:
        self._timer, self._ledger, self._threshold = timer, ledger, threshold
        self._skip_later = skip_later
        self.measurement: Measurement | None = None

    def __call__(
        self,
        fn: Callable[..., Any],
        *args: Any,
        name: str | None = None,
        measure: str = "kernel",
        l2: str = "cold",
        other_outcomes: bool = True,
    ) -> Any:
        """Return `fn(*args)`. With --padmm, a slowdown fails the test when its body ends."""
        __tracebackhide__ = True
        method = Method(measure, l2)
        with self._timer.warming():
            result = fn(*args)
        if self._ledger is not None:
            check = LatencyCheck(self._ledger, name, self._timer, method, self._threshold)
            self.measurement = check.make(fn, args, other_outcomes)
        return result

    def time(
        self, fn: Callable[..., Any], *args: Any, measure: str = "kernel", l2: str = "cold"
    ) -> Measurement:
        """Measure with no baseline and no verdict."""
        measured = self._timer.measure(functools.partial(fn, *args), Method(measure, l2))
        if (ledger := self._ledger) is not None:
            name = ledger.open_check("timing", None)
            ledger.note("timing", name, "measured", remark=measured.remark)
            ledger.keep_samples(f"timing {name}", measured)
        self.measurement = measured
        return measured

    def compare(
        self,
        reference: Callable[[], Any],
        candidate: Callable[[], Any],
        *,
        name: str | None = None,
        measure: str = "kernel",
        l2: str = "cold",
        baseline: bool = False,
    ) -> Ratio:
        """Measure two callables interleaved. With `baseline`, their ratio is also gated."""
        __tracebackhide__ = True
        sides, method = (reference, candidate), Method(measure, l2)
        compare = functools.partial(self._timer.compare, *sides, method, self._threshold)
        ratio = compare()
        if (ledger := self._ledger) is not None:
            kind: Subject = "ratio" if baseline else "comparison"
            name = ledger.open_check(kind, name)
            if baseline:
                check_ratio(ledger, name, method, ratio, compare, sides)
            else:
                text = f"comparison {name}: {ratio}"
                ledger.note(kind, name, ratio.verdict, text, ratio.candidate.remark)
            ledger.keep_samples(f"{kind} {name}, reference", ratio.reference)
            ledger.keep_samples(f"{kind} {name}, candidate", ratio.candidate)
        return dataclasses.replace(
            ratio, undecided=lambda why: self._skip_later(f"inconclusive: {why}")
        )
