"""Timing results and their intervals."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

CONFIDENCE = 0.99


@dataclass(frozen=True)
class ControlTimes:
    """The machine's speed on fixed workloads, which no change under test can alter."""

    matmul_us: float
    copy_us: float
    host_us: float
    matmul_mhz: float | None = None  # the SM clock as counted during the matmul
    sm_mhz: int | None = None  # the clocks that NVML reports
    memory_mhz: int | None = None
    gpu: str | None = None  # a digest of its UUID


@dataclass(frozen=True)
class StreamingTimes:
    """The part of each sample that `streaming.find`'s kernels took."""

    digest: str
    samples_us: tuple[float, ...]


@dataclass(frozen=True)
class Measurement:
    """The time of each call of one function."""

    samples_us: tuple[float, ...]
    kernels_us: Mapping[str, float]  # each kernel's share of a call; empty without the profiler
    method: str
    peak_bytes: int = 0  # the most that a call holds, beyond what was allocated before it
    clock_mhz: float | None = None  # the SM clock as counted during the calls
    control: ControlTimes | None = None
    disturbance: str | None = None  # why the times say nothing about the function
    remark: str | None = None  # why the profiler was not used
    streaming: StreamingTimes | None = None

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    @property
    def interval_us(self) -> tuple[float, float]:
        return median_interval(self.samples_us)


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """Return the median's confidence interval, from order statistics, so for any distribution."""
    from scipy import stats  # which takes a second to load

    low, high = stats.quantile_test(samples).confidence_interval(CONFIDENCE)
    return float(low), float(high)
