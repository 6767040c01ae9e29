"""Timing results and their intervals."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_CONFIDENCE = 0.99


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 99% interval for the median, from order statistics: it assumes no distribution."""
    ordered, count = sorted(values), len(values)
    z = statistics.NormalDist().inv_cdf((1 + _CONFIDENCE) / 2)
    skipped = max(0, math.floor((count - z * math.sqrt(count) - 1) / 2))
    return ordered[skipped], ordered[count - 1 - skipped]


@dataclass(frozen=True)
class Measurement:
    """The summed kernel time of each call of one function."""

    samples_us: tuple[float, ...]
    kernels_us: Mapping[str, float]  # each kernel's share of a call
    method: str

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    @property
    def interval_us(self) -> tuple[float, float]:
        return median_interval(self.samples_us)


@dataclass(frozen=True)
class Ratio:
    """A candidate's time over a reference's, from interleaved calls."""

    reference: Measurement
    candidate: Measurement
    threshold: float  # percent

    @property
    def _ratios(self) -> list[float]:
        pairs = zip(self.candidate.samples_us, self.reference.samples_us, strict=True)
        return [candidate / reference for candidate, reference in pairs]

    @property
    def ratio(self) -> float:
        return statistics.median(self._ratios)

    @property
    def interval(self) -> tuple[float, float]:
        return median_interval(self._ratios)

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.reference.median_us:.1f} us -> {self.candidate.median_us:.1f} us, "
            f"{self.ratio:.3f}x the time [{low:.3f}, {high:.3f}]"
        )

    def assert_not_slower(self) -> None:
        """Fail if the whole interval lies past the threshold."""
        __tracebackhide__ = True
        if self.interval[0] > 1 + self.threshold / 100:
            raise AssertionError(f"the candidate is over {self.threshold:g}% slower: {self}")

    def assert_faster(self, by: float = 1.0) -> None:
        """Fail unless the whole interval shows the candidate `by` times as fast."""
        __tracebackhide__ = True
        if not by >= 1:
            raise ValueError(f"by is a factor of at least 1, such as 1.5; got {by}")
        if not self.interval[1] * by < 1:
            raise AssertionError(f"the candidate is not {by:g} times as fast: {self}")
