"""Find flips, which are timed decisions that went the other way, and tell if noise did it."""

from collections.abc import Iterator

from ...rules import policy
from ..schema.baselines import Decision


def is_flip(before: Decision | None, now: Decision | None) -> bool:
    """Return whether both decisions followed their timings by the same rule, yet differ."""
    return bool(
        before
        and now
        and before.padding != now.padding
        and (before.misalignment, before.multiplier) == (now.misalignment, now.multiplier)
        and _followed_its_timings(before)
        and _followed_its_timings(now)
    )


def is_noise(before: Decision, now: Decision) -> bool:
    """Return whether the GPU's real time for each variant could be unchanged."""
    if _is_near_the_threshold(before) and _is_near_the_threshold(now):
        return True
    ranges = zip(_gpu_time_ranges(before), _gpu_time_ranges(now), strict=True)
    return all(
        low <= was_high * policy.TIMING_NOISE and was_low <= high * policy.TIMING_NOISE
        for (was_low, was_high), (low, high) in ranges
    )


def _margin(decision: Decision) -> float:
    assert decision.timings_ms is not None
    return policy.margin(decision.timings_ms, decision.multiplier)


def _followed_its_timings(decision: Decision) -> bool:
    if decision.timings_ms is None:
        return False
    return decision.padding == (decision.misalignment if _margin(decision) > 1 else (0, 0, 0))


def _is_near_the_threshold(decision: Decision) -> bool:
    return 1 / policy.TIMING_NOISE <= _margin(decision) <= policy.TIMING_NOISE


def _gpu_time_ranges(decision: Decision) -> Iterator[tuple[float, float]]:
    """Yield the bounds of the GPU's own time in ms: the plain variant's, then the padded one's.

    Inductor's reading is the longer of that and the host's time to launch the variant. So a
    reading that the host may have set is only an upper bound.
    """
    assert decision.timings_ms is not None
    for reading, launch in zip(decision.timings_ms, decision.launches_ms or (0, 0), strict=True):
        host_bound = reading < max(policy.HOST_BOUND_MS, 2 * launch)
        yield 0 if host_bound else reading, reading
