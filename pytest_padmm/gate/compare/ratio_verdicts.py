"""Judge the ratio of two functions' times against a stored one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ...timing import paired
from ...timing.verdicts import Verdict, verdict
from ..schema.baselines import Dims, StoredRatio
from .latency_verdicts import UNCONFIRMED, why_not_comparable
from .machine import GPU_SPREAD


@dataclass(frozen=True)
class RatioJudgement:
    before: StoredRatio
    now: StoredRatio
    verdict: Verdict
    obstacle: str | None = None


def record(measured: paired.Ratio, outcome: tuple[Dims, ...]) -> StoredRatio:
    """Convert a measured ratio to its stored form."""
    low, high = (round(bound, 6) for bound in measured.interval)
    method = measured.candidate.method
    return StoredRatio(method, round(measured.ratio, 6), (low, high), outcome, measured.disturbance)


def judge(before: StoredRatio, now: StoredRatio, threshold: float) -> RatioJudgement:
    """Compare two ratios. The threshold is widened, since another GPU may change only one side."""
    if obstacle := why_not_comparable(before, now):
        return RatioJudgement(before, now, "inconclusive", obstacle)
    change = (now.interval[0] / before.interval[1], now.interval[1] / before.interval[0])
    return RatioJudgement(before, now, verdict(change, (1 + threshold / 100) * GPU_SPREAD - 1))


def judge_with_retries(
    before: StoredRatio, first: StoredRatio, again: Callable[[], StoredRatio], threshold: float
) -> RatioJudgement:
    """Measure again unless `first` passes. Fail only if both results are slower."""
    judged = judge(before, first, threshold)
    if judged.verdict in ("same", "faster"):
        return judged
    second = judge(before, again(), threshold)
    if second.verdict == "slower" and judged.verdict != "slower":
        return replace(second, verdict="inconclusive", obstacle=UNCONFIRMED)
    return second
