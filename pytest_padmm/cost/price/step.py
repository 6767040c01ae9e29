"""`Cost`, which `run.cost` is."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ..counts import DETERMINISTIC, PACKED, CountedKernel, CountedStep
from . import chrome_trace, collectives, estimate
from .classes import convolution_form
from .memory_text import does_not_fit, what_fills
from .rates import Rates
from .slow_paths import SlowPath, SlowPaths
from .timeline import Timeline, price

_ERRATIC = ("long grouped", "serial")


class Cost:
    """The cost of a warm step. Every time in it is an estimate."""

    def __init__(self, step: CountedStep, rates: Rates) -> None:
        counts = self.counts = step.counts
        self.first_call, self.rates = step.first_call, rates
        self.kernels: list[CountedKernel] = [
            replace(each, estimated_us=estimate.time_us(each, rates))
            for each in counts.kernels
            if each.kind != "collective"
        ]
        self.collectives = [
            collectives.describe(each, rates.gpu)
            for each in counts.kernels
            if each.kind == "collective"
        ]
        self.communication_us = sum(each.estimated_us for each in self.collectives)
        self.estimated_us = sum(each.estimated_us for each in self.kernels)
        self.peak_bytes = counts.peak_bytes
        self.peak_by_use = dict(sorted(counts.peak_by_use.items(), key=lambda each: -each[1]))
        self.fits = rates.fits(self.peak_bytes)
        self.bytes_moved = sum(each.bytes_moved for each in self.kernels)
        self.flops = sum(each.flops for each in self.kernels)
        self.graph_breaks = list(counts.graph_breaks)
        self.host_syncs = list(counts.host_syncs)
        self.recompiles = list(counts.recompiles)
        self.cuda_graph_skips = list(counts.cuda_graph_skips)
        self.is_warm = not counts.never_warm
        # What the estimate leaves out, or has to guess.
        self.caveats = list(dict.fromkeys([*step.caveats, *self._guesses()]))

    @functools.cached_property
    def timeline(self) -> Timeline:
        return price(self.counts, self.rates)

    @property
    def step_us(self) -> float:
        """The time from one warm step to the next."""
        return self.timeline.step_us

    @property
    def host_us(self) -> float:
        """The host's time to launch one step, without its waits for the GPU."""
        return self.timeline.host_us

    @property
    def exposed_communication_us(self) -> float:
        """The part of the collectives' time that no kernel hides."""
        return self.timeline.exposed_us

    def assert_within(self, ms: float | None = None, gib: float | None = None) -> None:
        """Fail if the step takes more than `ms`, or its peak memory is over `gib`."""
        __tracebackhide__ = True
        if ms is None and gib is None:
            raise ValueError("give a budget: ms=, gib= or both")
        for name, budget in (("ms", ms), ("gib", gib)):
            if budget is not None and not (isinstance(budget, (int, float)) and budget > 0):
                raise ValueError(f"{name} must be a positive number, got {budget!r}")
        if not self.counts.kernels:
            raise AssertionError("the step ran no kernel, so no budget can be checked")
        faults = []
        if ms is not None and not self.is_warm:
            faults.append(f"the step never gets warm: {self.counts.never_warm[0].reason}")
        if ms is not None and self.step_us > ms * 1000:
            faults.append(
                f"the step takes {self.step_us / 1000:.4g} ms, estimated, and its budget is "
                f"{ms:g} ms; {self.timeline.limit} limits it"
            )
        if gib is not None and self.peak_bytes > gib * 2**30:
            faults.append(
                f"the peak memory is {self.peak_bytes / 2**30:.4g} GiB, estimated, and its budget "
                f"is {gib:g} GiB; {what_fills(self.counts)}"
            )
        if faults:
            raise AssertionError("\n".join(faults))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the estimated timeline as a Chrome trace, which Perfetto opens."""
        chrome_trace.write(Path(path), self.timeline, self.rates.gpu)

    @functools.cached_property
    def slow_paths(self) -> list[SlowPath]:
        return SlowPaths(self.kernels, self.rates).listed()

    def _guesses(self) -> Iterator[str]:
        for stall in self.counts.never_warm:
            yield f"the step never gets warm, so its last call is priced: {stall.reason}"
        if not self.fits:
            yield does_not_fit(self.counts, self.rates)
        if not self.rates.calibrated:
            yield f"the rates of {self.rates.gpu} are uncalibrated: they follow public figures"
        yield from collectives.caveats(self.collectives, self.rates.gpu)
        for kernel in self.kernels:
            if not kernel.is_priced:
                yield f"{kernel.op} is estimated from the bytes of its arguments alone"
            elif DETERMINISTIC in kernel.traits:
                yield "deterministic algorithms are estimated as if they were the usual ones"
            elif PACKED in kernel.traits:
                yield f"the packed sequences at {kernel.source} are estimated as equally long"
            elif kernel.kind == "convolution" and convolution_form(kernel) in _ERRATIC:
                yield "cuDNN may choose another kernel than estimated for a grouped 1-D convolution"

    def __repr__(self) -> str:
        return (
            f"<Cost: {self.step_us:.0f} us a step, estimated on {self.rates.gpu}, "
            f"{len(self.kernels)} kernels, {self.peak_bytes:,} bytes at the peak>"
        )
