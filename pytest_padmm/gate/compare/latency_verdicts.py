"""Judge a latency and its peak memory against stored ones."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...timing.samples import Measurement, median_interval
from ...timing.verdicts import Verdict, verdict
from ..schema.baselines import Control, Dims, Latency, StoredRatio, StoredStreaming
from .machine import Allowance, allowance

# A smaller difference is within what two GPUs of one model show for the same kernel.
FLOOR_US = 0.5
# An effort multiplies the sampling time of a first measurement.
_EFFORTS_TO_CONFIRM, _EFFORTS_TO_RECORD = (1, 2, 4), (3, 3, 3)
_GOOD_WIDTH = 0.015  # a baseline with a wider interval would leave most verdicts inconclusive
# Peak memory repeats exactly. This much growth is not worth a failure.
_MEMORY_GROWTH, _MEMORY_FLOOR_BYTES = 1.01, 64 << 10
_QUANTILES = 16
UNCONFIRMED = "only one measurement was slower"


@dataclass(frozen=True)
class LatencyJudgement:
    before: Latency
    now: Latency
    verdict: Verdict
    machine: Allowance
    obstacle: str | None = None  # why the times cannot be compared

    @property
    def ratio(self) -> float:
        """The new time over the baseline's, corrected for the machine as `interval` is."""
        return self.now.median_us / self.before.median_us / self.explained

    @property
    def explained(self) -> float:
        """The factor by which the machine is known to have changed the time."""
        if not (self.machine.streaming and self.now.streaming):
            return self.machine.known
        share = min(1.0, self.now.streaming.time_us / self.now.median_us)
        return 1 / (share / self.machine.streaming + (1 - share) / self.machine.known)

    @property
    def interval(self) -> tuple[float, float]:
        return _interval(self.before, self.now, self.machine)


def record(measured: Measurement, outcome: tuple[Dims, ...] = ()) -> Latency:
    """Convert a measurement to its stored form."""
    low, high = measured.interval_us
    quantiles = statistics.quantiles(measured.samples_us, n=_QUANTILES, method="inclusive")
    readings = vars(measured.control).items() if measured.control else ()
    control: dict[str, Any] = {
        name: round(value, 1) if isinstance(value, float) else value for name, value in readings
    }
    return Latency(
        method=measured.method,
        median_us=round(measured.median_us, 3),
        interval_us=(round(low, 3), round(high, 3)),
        kernels_us={name: round(time, 3) for name, time in measured.kernels_us.items()},
        outcome=outcome,
        quantiles_us=tuple(round(each, 2) for each in quantiles),
        peak_bytes=measured.peak_bytes,
        clock_mhz=measured.clock_mhz and round(measured.clock_mhz, 1),
        control=Control(**control) if control else None,
        disturbance=measured.disturbance,
        streaming=_streaming(measured),
    )


def _streaming(measured: Measurement) -> StoredStreaming | None:
    if measured.streaming is None:
        return None
    part = measured.streaming.samples_us
    rest = [max(0.0, whole - each) for whole, each in zip(measured.samples_us, part, strict=True)]
    low, high = (round(bound, 3) for bound in median_interval(rest))
    return StoredStreaming(
        measured.streaming.digest, round(statistics.median(part), 3), (low, high)
    )


def measure_for_baseline(measure: Callable[[int], Latency]) -> Latency:
    """Measure up to three times, and return the undisturbed latency that varies least."""

    def width(latency: Latency) -> float:
        low, high = latency.interval_us
        return math.inf if latency.disturbance else (high - low) / latency.median_us

    tried = []
    for effort in _EFFORTS_TO_RECORD:
        last = measure(effort)
        tried.append(last)
        if width(last) <= max(_GOOD_WIDTH, FLOOR_US / 2 / last.median_us):
            break
    return min(tried, key=width)


def why_not_comparable(before: Latency | StoredRatio, now: Latency | StoredRatio) -> str | None:
    if before.method != now.method:
        return f"the baseline's method is {before.method}, and this one's {now.method}"
    return now.disturbance or before.disturbance


def judge(before: Latency, now: Latency, threshold: float) -> LatencyJudgement:
    """Compare a latency with its baseline. `threshold` is in percent."""
    if obstacle := why_not_comparable(before, now):
        return LatencyJudgement(before, now, "inconclusive", Allowance(), obstacle)
    machine = allowance(before, now)
    limit = max(threshold / 100, FLOOR_US / before.median_us)
    return LatencyJudgement(before, now, verdict(_interval(before, now, machine), limit), machine)


def _interval(before: Latency, now: Latency, machine: Allowance) -> tuple[float, float]:
    if machine.streaming and before.streaming and now.streaming:
        low, high = machine.correct(now.streaming.rest_us)
        streamed = now.streaming.time_us / machine.streaming
        was_low, was_high = (each + before.streaming.time_us for each in before.streaming.rest_us)
        return (low + streamed) / was_high, (high + streamed) / was_low
    (low, high), (was_low, was_high) = now.interval_us, before.interval_us
    return machine.correct((low / was_high, high / was_low))


def judge_with_retries(
    before: Latency, measure: Callable[[int], Latency], threshold: float
) -> LatencyJudgement:
    """Measure with growing effort. Fail only on two slower results, and none that passes."""
    slower = 0
    for effort in _EFFORTS_TO_CONFIRM:
        last = judge(before, measure(effort), threshold)
        if last.verdict == "slower":
            slower += 1
        if last.verdict in ("same", "faster") or slower == 2 or before.method != last.now.method:
            return last
    if last.verdict == "slower":
        return replace(last, verdict="inconclusive", obstacle=UNCONFIRMED)
    return last


def memory_grew(before_bytes: int | None, now_bytes: int | None) -> bool:
    if before_bytes is None or now_bytes is None:
        return False
    return now_bytes > max(before_bytes * _MEMORY_GROWTH, before_bytes + _MEMORY_FLOOR_BYTES)
