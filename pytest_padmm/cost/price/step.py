"""`Cost`, which `run.cost` is."""

import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..counts import CountedKernel, Counts
from . import estimate
from .rates import Rates
from .slow_paths import SlowPath, SlowPaths

_ERRATIC = ("long grouped", "serial")


class Cost:
    """What one call costs, forward and backward. Every time in it is an estimate."""

    def __init__(self, counts: Counts, rates: Rates, unknown: Sequence[str] = ()) -> None:
        self.counts, self.rates = counts, rates
        self.kernels: list[CountedKernel] = [
            replace(each, estimated_us=estimate.time_us(each, rates)) for each in counts.kernels
        ]
        self.estimated_us = sum(each.estimated_us for each in self.kernels)
        self.peak_bytes = counts.peak_bytes
        self.bytes_moved = sum(each.bytes_moved for each in self.kernels)
        self.flops = sum(each.flops for each in self.kernels)
        self.graph_breaks = list(counts.graph_breaks)
        self.host_syncs = list(counts.host_syncs)
        self.recompiles = list(counts.recompiles)
        # What the estimate leaves out, or has to guess.
        self.caveats = list(dict.fromkeys([*unknown, *self._guesses()]))

    @functools.cached_property
    def slow_paths(self) -> list[SlowPath]:
        return SlowPaths(self.kernels, self.rates).listed()

    def _guesses(self) -> Iterator[str]:
        if not self.rates.calibrated:
            yield f"the rates of {self.rates.gpu} are uncalibrated: they follow its public peaks"
        for kernel in self.kernels:
            if kernel.kind == "opaque":
                yield f"{kernel.op} is estimated from the bytes of its arguments alone"
            elif kernel.kind == "attention" and kernel.op.startswith("flex"):
                yield "flex attention is priced as flash attention with no mask"
            elif kernel.kind == "convolution" and estimate.convolution_form(kernel) in _ERRATIC:
                yield "a long grouped 1-D convolution may be far from its estimate, as cuDNN likes"

    def __repr__(self) -> str:
        return (
            f"<Cost: {self.estimated_us:.0f} us estimated on {self.rates.gpu}, "
            f"{len(self.kernels)} kernels, {self.peak_bytes:,} bytes at the peak>"
        )
