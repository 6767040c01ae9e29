"""A latency finding in words: the verdict, and what may be behind it."""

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


def findings(
    before: Sequence[Latency], now: Sequence[Latency], context: Context
) -> Iterator[Finding]:
    judged = latency_verdicts.judge(before[0], now[0], context.threshold)
    yield Finding("latency", context.name, judged.verdict, verdict(judged, confirmed=False))
    yield from memory_findings(context.name, before[0], now[0])


def ratio_findings(before: StoredRatio, now: StoredRatio, context: Context) -> Iterator[Finding]:
    judged = ratio_verdicts.judge(before, now, context.threshold)
    yield Finding(
        "ratio", context.name, judged.verdict, ratio(context.name, judged, confirmed=False)
    )


def verdict(judgement: LatencyJudgement, confirmed: bool = True) -> str:
    before, now = judgement.before, judgement.now
    times = f"latency: {microseconds(before.median_us)} -> {microseconds(now.median_us)}"
    ratio, (low, high) = judgement.ratio, judgement.interval
    if judgement.obstacle:
        return f"{times}, inconclusive: {judgement.obstacle}"
    match judgement.verdict:
        case "slower":
            head = (
                f"{times}, {ratio:.2f}x slower [{low:.2f}, {high:.2f}]" + ", confirmed" * confirmed
            )
        case "faster":
            change = f"{1 / ratio:.2f}x faster [{1 / high:.2f}, {1 / low:.2f}]"
            head = f"{times}, {change}; update the baseline to keep the gain"
        case other:
            head = f"{times}, {ratio:.2f}x the time [{low:.2f}, {high:.2f}], {other}"
    if judgement.verdict == "same":
        return head
    return "\n  ".join([head, *_kernels(judgement), *_machine(judgement)])


def ratio(name: str, judgement: ratio_verdicts.RatioJudgement, confirmed: bool = True) -> str:
    before, now = judgement.before, judgement.now
    low, high = now.interval
    outcome = {
        "slower": "slower" + ", confirmed" * confirmed,
        "faster": "faster; update the baseline",
    }.get(judgement.verdict, judgement.verdict)
    return (
        f"ratio {name}: the candidate took {before.ratio:.2f}x the reference's time, now "
        f"{now.ratio:.2f}x [{low:.2f}, {high:.2f}], {outcome}"
    ) + (f": {judgement.obstacle}" if judgement.obstacle else "")


def memory_findings(name: str, before: Latency, now: Latency) -> Iterator[Finding]:
    was, peak = before.peak_bytes or 0, now.peak_bytes or 0
    text = f"peak memory: {was / 1e6:,.2f} MB -> {peak / 1e6:,.2f} MB"
    if latency_verdicts.grew(before.peak_bytes, now.peak_bytes):
        yield Finding("memory", name, "larger", text)
    elif latency_verdicts.grew(now.peak_bytes, before.peak_bytes):
        yield Finding("memory", name, "smaller", f"{text}; update the baseline to keep the gain")
    elif before.peak_bytes is not None:
        yield Finding("memory", name, "same")


def _kernels(judgement: LatencyJudgement) -> Iterator[str]:
    """The kernels that came, went or changed, by how much time that moved."""
    before, now = judgement.before.kernels_us, judgement.now.kernels_us
    known = judgement.machine.known
    # What it moved both as timed and with the GPU's clock taken out, or else nothing.
    moved = {
        name: statistics.median(
            [0, *(now.get(name, 0) / by - before.get(name, 0) for by in (1, known))]
        )
        for name in before | now
    }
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


def _machine(judgement: LatencyJudgement) -> Iterator[str]:
    if abs((known := judgement.explained) - 1) > _NOTABLE:
        cause = "the GPU" if judgement.machine.streaming else "the GPU's clock"
        yield f"{cause} accounts for {known - 1:+.1%}, which the ratio leaves out"
    for why, factor in judgement.machine.doubts:
        if abs(factor - 1) > _NOTABLE:
            yield f"by {why}, the machine may account for {factor - 1:+.1%}"
    then, now = judgement.before.control, judgement.now.control
    if then and now and (then.sm_mhz, then.memory_mhz) != (now.sm_mhz, now.memory_mhz):
        yield (
            f"clocks: SM {then.sm_mhz} -> {now.sm_mhz} MHz, "
            f"memory {then.memory_mhz} -> {now.memory_mhz} MHz"
        )
