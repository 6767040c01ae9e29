"""The latency check: is it really slower on this GPU, or does it need more memory?"""

import math
from collections.abc import Iterator

from ..schema.baselines import Latency
from ..schema.results import TestResult
from . import decisions, latency_verdicts
from .kind import CheckKind, Reading


def _storable(times: tuple[Latency, ...]) -> tuple[Latency, ...] | None:
    return None if times[0].disturbance else times


def _readings(result: TestResult) -> Iterator[Reading]:
    flipped = decisions.has_flip(result.stored, result.observed)
    for samples in result.samples:
        check, inputs = samples.name, result.inputs.get(f"latency {samples.name}")
        if inputs is None:  # no baseline gates it
            continue
        now, before = result.observed.latency.get(check), result.stored.latency.get(check)
        time: float | list[float] = math.nan
        if now and not (flipped or now[0].disturbance):
            machine = latency_verdicts.judge(before[0], now[0], 0).explained if before else 1.0
            time = [each / machine / 1e6 for each in samples.samples_us]
        yield Reading("latency", check, time, f"{samples.method} {inputs}")
        yield Reading("peak_memory", check, math.nan if flipped else samples.peak_bytes, inputs)


LATENCY = CheckKind(
    "latency",
    _storable,
    also_finds=("memory",),
    is_timed=True,
    units={"latency": "seconds", "peak_memory": "bytes"},
    readings=_readings,
)
