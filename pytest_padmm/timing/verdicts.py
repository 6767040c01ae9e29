"""The four verdicts on a ratio of times."""

from typing import Literal

Verdict = Literal["same", "faster", "slower", "inconclusive"]


def verdict(interval: tuple[float, float], limit: float) -> Verdict:
    """A change counts when the whole interval lies past the limit, a fraction such as 0.03."""
    low, high = interval
    if low > 1 + limit:
        return "slower"
    if high < 1 - limit:
        return "faster"
    return "same" if high <= 1 + limit else "inconclusive"
