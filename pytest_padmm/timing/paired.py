"""Compare two functions from interleaved calls, and stop sampling once the answer is clear."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .samples import CONFIDENCE, Measurement
from .verdicts import Verdict, verdict

# The size of each batch, relative to the first. Sampling may stop after any of them, so they
# share the interval's error rate.
_BATCHES = (1, 1, 2, 4)
_ALPHA = (1 - CONFIDENCE) / len(_BATCHES)
# A trimmed mean resists outliers as a median does, and resolves less than the clock's tick.
_TRIM = 0.2
_FLOOR_US = 0.1

Draw = Callable[[int], Sequence[Measurement]]


@dataclass(frozen=True)
class Ratio:
    """A candidate's time over a reference's."""

    reference: Measurement
    candidate: Measurement
    threshold: float  # percent
    unconfirmed: bool = False  # it looks slower, but a second measurement did not say so
    # An assertion that can neither pass nor fail is noted here. With no list, it fails.
    unanswered: list[str] | None = field(default=None, repr=False, compare=False)

    @functools.cached_property
    def _log_ratios(self) -> "np.typing.NDArray[np.float64]":
        return np.log(np.divide(self.candidate.samples_us, self.reference.samples_us))

    @property
    def ratio(self) -> float:
        from scipy import stats  # which takes a second to load

        return float(np.exp(stats.trim_mean(self._log_ratios, _TRIM)))

    @functools.cached_property
    def interval(self) -> tuple[float, float]:
        from scipy import stats

        logs = stats.mstats.trimmed_mean_ci(self._log_ratios, (_TRIM, _TRIM), alpha=_ALPHA)
        low, high = np.exp(logs)
        return float(low), float(high)

    @property
    def disturbance(self) -> str | None:
        return self.candidate.disturbance

    @property
    def verdict(self) -> Verdict:
        if self.disturbance or self.unconfirmed:
            return "inconclusive"
        limit = max(self.threshold / 100, _FLOOR_US / self.reference.median_us)
        return verdict(self.interval, limit)

    def __str__(self) -> str:
        low, high = self.interval
        times = f"{self.reference.median_us:.1f} us -> {self.candidate.median_us:.1f} us"
        ratio = f"{times}, {self.ratio:.3f}x the time [{low:.3f}, {high:.3f}]"
        unconfirmed = "a second measurement disagreed" if self.unconfirmed else None
        parts = [ratio, unconfirmed, self.disturbance, self.candidate.remark]
        return "; ".join(filter(None, parts))

    def assert_not_slower(self) -> None:
        """Fail if the whole interval lies past the threshold, in two measurements."""
        __tracebackhide__ = True
        if self.verdict == "slower":
            raise AssertionError(f"the candidate is over {self.threshold:g}% slower: {self}")
        if self.verdict == "inconclusive":
            self._note_inconclusive()

    def assert_faster(self, by: float = 1.0) -> None:
        """Fail unless the whole interval shows the candidate `by` times as fast."""
        __tracebackhide__ = True
        if not by >= 1:
            raise ValueError(f"by is a factor of at least 1, such as 1.5; got {by}")
        if self.disturbance:
            self._note_inconclusive()
        elif not self.interval[1] * by < 1:
            raise AssertionError(f"the candidate is not {by:g} times as fast: {self}")

    def _note_inconclusive(self) -> None:
        if self.unanswered is None:
            raise AssertionError(f"inconclusive: {self}")
        self.unanswered.append(f"inconclusive: {self}")


def compare(draw: Draw, threshold: float) -> Ratio:
    """Sample until the verdict is clear, and repeat that to confirm a slowdown.

    `draw(size)` measures the reference and the candidate, for `size` batches of pairs.
    """
    first = _sample_until_clear(draw, threshold)
    if first.verdict != "slower":
        return first
    second = _sample_until_clear(draw, threshold)
    return replace(second, unconfirmed=second.verdict != "slower" and not second.disturbance)


def _sample_until_clear(draw: Draw, threshold: float) -> Ratio:
    sides: Sequence[Measurement] = ()
    for size in _BATCHES:
        drawn = draw(size)
        if sides and sides[0].method == drawn[0].method:
            pairs = zip(sides, drawn, strict=True)
            drawn = [replace(new, samples_us=old.samples_us + new.samples_us) for old, new in pairs]
        sides = drawn
        ratio = Ratio(sides[0], sides[1], threshold)
        if ratio.disturbance or ratio.verdict != "inconclusive":
            break
    return ratio
