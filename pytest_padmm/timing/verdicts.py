"""The four verdicts on a ratio of times."""

from typing import Literal

Verdict = Literal["same", "faster", "slower", "inconclusive"]


def verdict(interval: tuple[float, float], limit: float) -> Verdict:
    """Judge a ratio. A change counts if its whole interval is past `limit`, such as 0.03."""
    low, high = interval
    if low > 1 + limit:
        return "slower"
    if high < 1 - limit:
        return "faster"
    return "same" if high <= 1 + limit else "inconclusive"
