"""Describe a change in latency: the verdict, and its possible causes."""

import statistics
from collections.abc import Iterator, Sequence

from ...gate.compare import latency_verdicts, ratio_verdicts
from ...gate.compare.kind import Context
from ...gate.compare.latency_verdicts import FLOOR_US, LatencyJudgement
from ...gate.schema.baselines import Latency, StoredRatio
from ...gate.schema.results import Finding
from .padding_text import microseconds

_MOST_KERNELS = 6
_NAME_LENGTH = 80
_NOTABLE = 0.005  # a share of the time
_KEEP_THE_GAIN = "update the baseline to keep the gain"


def findings(
    before: Sequence[Latency], now: Sequence[Latency], context: Context
) -> Iterator[Finding]:
    judged = latency_verdicts.judge(before[0], now[0], context.threshold)
    yield Finding("latency", context.name, judged.verdict, verdict(judged, confirmed=False))
    yield from memory_findings(context.name, before[0], now[0])


def ratio_findings(before: StoredRatio, now: StoredRatio, context: Context) -> Iterator[Finding]:
    judged = ratio_verdicts.judge(before, now, context.threshold)
    text = ratio(context.name, judged, confirmed=False)
    yield Finding("ratio", context.name, judged.verdict, text)


def verdict(judgement: LatencyJudgement, confirmed: bool = True) -> str:
    before, now = judgement.before, judgement.now
    text = f"latency: {microseconds(before.median_us)} -> {microseconds(now.median_us)}, "
    if judgement.obstacle:
        return f"{text}inconclusive: {judgement.obstacle}"
    ratio, (low, high) = judgement.ratio, judgement.interval
    if judgement.verdict == "slower":
        text += f"{ratio:.2f}x slower [{low:.2f}, {high:.2f}]{', confirmed' if confirmed else ''}"
    elif judgement.verdict == "faster":
        text += f"{1 / ratio:.2f}x faster [{1 / high:.2f}, {1 / low:.2f}]; {_KEEP_THE_GAIN}"
    else:
        text += f"{ratio:.2f}x the time [{low:.2f}, {high:.2f}], {judgement.verdict}"
    if judgement.verdict == "same":
        return text
    return "\n  ".join([text, *_changed_kernels(judgement), *_machine_effects(judgement)])


def ratio(name: str, judgement: ratio_verdicts.RatioJudgement, confirmed: bool = True) -> str:
    low, high = judgement.now.interval
    text = (
        f"ratio {name}: the candidate took {judgement.before.ratio:.2f}x the reference's time, "
        f"now {judgement.now.ratio:.2f}x [{low:.2f}, {high:.2f}], {judgement.verdict}"
    )
    if judgement.verdict == "slower" and confirmed:
        text += ", confirmed"
    elif judgement.verdict == "faster":
        text += "; update the baseline"
    return f"{text}: {judgement.obstacle}" if judgement.obstacle else text


def memory_findings(name: str, before: Latency, now: Latency) -> Iterator[Finding]:
    was, peak = before.peak_bytes or 0, now.peak_bytes or 0
    text = f"peak memory: {was / 1e6:,.2f} MB -> {peak / 1e6:,.2f} MB"
    if latency_verdicts.memory_grew(before.peak_bytes, now.peak_bytes):
        yield Finding("memory", name, "larger", text)
    elif latency_verdicts.memory_grew(now.peak_bytes, before.peak_bytes):
        yield Finding("memory", name, "smaller", f"{text}; {_KEEP_THE_GAIN}")
    elif before.peak_bytes is not None:
        yield Finding("memory", name, "same")


def _changed_kernels(judgement: LatencyJudgement) -> Iterator[str]:
    """List the kernels that came, went or changed, largest change first."""
    before, now = judgement.before.kernels_us, judgement.now.kernels_us
    moved = {}
    for name in before | now:
        old, new = before.get(name, 0), now.get(name, 0)
        # Take the smaller of the raw and the clock-corrected change, or 0 if their signs differ.
        moved[name] = statistics.median([0, new - old, new / judgement.machine.known - old])
    least = max(_NOTABLE * judgement.before.median_us, FLOOR_US)
    notable = [
        name
        for name in sorted(moved, key=lambda name: -abs(moved[name]))
        if name not in before.keys() & now.keys() or abs(moved[name]) > least
    ]
    for name in notable[:_MOST_KERNELS]:
        if name not in before:
            change = f"appeared, {microseconds(now[name])}"
        elif name not in now:
            change = f"vanished, {microseconds(before[name])}"
        else:
            way = "slowed" if moved[name] > 0 else "sped up"
            change = f"{way}, {microseconds(before[name])} -> {microseconds(now[name])}"
        yield f"{change}: {name[:_NAME_LENGTH]}"
    if len(notable) > _MOST_KERNELS:
        yield f"and {len(notable) - _MOST_KERNELS} more kernels"
    if before and not notable and judgement.verdict == "slower":
        yield "no kernel changed: the time went to the host, or between the kernels"


def _machine_effects(judgement: LatencyJudgement) -> Iterator[str]:
    if abs(judgement.explained - 1) > _NOTABLE:
        cause = "the GPU" if judgement.machine.streaming else "the GPU's clock"
        yield f"{cause} accounts for {judgement.explained - 1:+.1%}, which the ratio leaves out"
    for why, factor in judgement.machine.doubts:
        if abs(factor - 1) > _NOTABLE:
            yield f"by {why}, the machine may account for {factor - 1:+.1%}"
    then, now = judgement.before.control, judgement.now.control
    if then and now and (then.sm_mhz, then.memory_mhz) != (now.sm_mhz, now.memory_mhz):
        yield (
            f"clocks: SM {then.sm_mhz} -> {now.sm_mhz} MHz, "
            f"memory {then.memory_mhz} -> {now.memory_mhz} MHz"
        )
