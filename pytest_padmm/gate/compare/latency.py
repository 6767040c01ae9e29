"""The latency check: is it really slower on this GPU, or does it need more memory?"""

import math
from collections.abc import Iterator

from ..schema.baselines import Latency
from ..schema.results import Finding, TestResult
from . import decisions, latency_text, latency_verdicts
from .kind import CheckKind, Context, Reading

Latencies = tuple[Latency, ...]


def _compare(before: Latencies, now: Latencies, context: Context) -> Iterator[Finding]:
    judged = latency_verdicts.judge(before[0], now[0], context.threshold)
    yield Finding("latency", context.name, judged.verdict, latency_text.verdict(judged, False))
    yield from memory_findings(context.name, before[0], now[0])


def memory_findings(name: str, before: Latency, now: Latency) -> Iterator[Finding]:
    text = latency_text.memory(before, now)
    if latency_verdicts.grew(before.peak_bytes, now.peak_bytes):
        yield Finding("memory", name, "larger", text)
    elif latency_verdicts.grew(now.peak_bytes, before.peak_bytes):
        yield Finding("memory", name, "smaller", f"{text}; update the baseline to keep the gain")
    elif before.peak_bytes is not None:
        yield Finding("memory", name, "same")


def _storable(times: Latencies) -> Latencies | None:
    return None if times[0].disturbance else times


def _readings(result: TestResult) -> Iterator[Reading]:
    turned = decisions.has_flip(result.stored, result.observed)
    for samples in result.samples:
        check, inputs = samples.name, result.inputs.get(f"latency {samples.name}")
        if inputs is None:  # no baseline gates it
            continue
        now, before = (entry.latency.get(check) for entry in (result.observed, result.stored))
        time: float | list[float] = math.nan
        if now and not (turned or now[0].disturbance):
            gpu = latency_verdicts.judge(before[0], now[0], 0).explained if before else 1.0
            time = [each / gpu / 1e6 for each in samples.samples_us]
        yield Reading("latency", check, time, f"{samples.method} {inputs}")
        yield Reading("peak_memory", check, math.nan if turned else samples.peak_bytes, inputs)


LATENCY = CheckKind(
    "latency",
    _compare,
    _storable,
    also_finds=("memory",),
    is_timed=True,
    units={"latency": "seconds", "peak_memory": "bytes"},
    readings=_readings,
)
