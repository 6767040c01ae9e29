"""Judge a latency against a stored one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .records import Dims, Latency

Verdict = Literal["same", "faster", "slower", "inconclusive"]
# A smaller difference is within what two cards of one kind show for the same kernel.
FLOOR_US = 0.5


@dataclass(frozen=True)
class Judgement:
    before: Latency
    now: Latency
    verdict: Verdict

    @property
    def ratio(self) -> float:
        return self.now.median_us / self.before.median_us

    @property
    def interval(self) -> tuple[float, float]:
        (low, high), (was_low, was_high) = self.now.interval_us, self.before.interval_us
        return low / was_high, high / was_low


def judge(before: Latency, now: Latency, threshold: float) -> Judgement:
    """A change counts when its whole interval lies past the threshold, given in percent."""
    limit = max(before.median_us * threshold / 100, FLOOR_US)
    least = now.interval_us[0] - before.interval_us[1]
    most = now.interval_us[1] - before.interval_us[0]
    if least > limit:
        return Judgement(before, now, "slower")
    if most < -limit:
        return Judgement(before, now, "faster")
    return Judgement(before, now, "same" if most <= limit else "inconclusive")


def confirmed(before: Latency, measure: Callable[[], Latency], threshold: float) -> Judgement:
    """Measure up to three times: slower needs two that say so, and none that clears it."""
    judgements = []
    for _ in range(3):
        judgements.append(last := judge(before, measure(), threshold))
        slower = [each for each in judgements if each.verdict == "slower"]
        if last.verdict in ("same", "faster") or len(slower) == 2:
            return last
    return Judgement(before, last.now, "inconclusive")


def comparable(
    stored: Sequence[Latency], outcome: tuple[Dims, ...], unstable: bool
) -> Latency | None:
    """The stored latency that a run should meet.

    A run with an unstable decision is held to its own outcome. Any other is held to the
    outcome that was recorded, so that a changed decision shows what it costs.
    """
    if not unstable:
        return stored[0]
    return next((latency for latency in stored if latency.outcome == outcome), None)
