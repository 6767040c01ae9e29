"""Share a GPU's busy time among kernels that run at once, so that no moment counts twice."""

from collections.abc import Sequence
from typing import NamedTuple


class KernelSpan(NamedTuple):
    start: float | None  # None if it is not known to be on the GPU's clock
    duration: float
    is_background: bool  # a copy or a collective, which costs nothing while another kernel runs


def shared_times(spans: Sequence[KernelSpan]) -> list[float]:
    """Return each span's time, with each moment split evenly among the spans that it belongs to."""
    edges = []
    for index, (start, duration, _) in enumerate(spans):
        if start is not None and duration > 0:
            edges += [(start, 1, index), (start + duration, -1, index)]
    times = [each.duration for each in spans]
    # By `is_background`: how many run now, and the time lost by one that had run all along.
    running, lost = [0, 0], [0.0, 0.0]
    before = 0.0
    for now, change, index in sorted(edges):
        if running[False]:
            lost[False] += (now - before) * (1 - 1 / running[False])
            lost[True] += now - before
        elif running[True]:
            lost[True] += (now - before) * (1 - 1 / running[True])
        kind, before = spans[index].is_background, now
        running[kind] += change
        times[index] += change * lost[kind]
    return [max(each, 0.0) for each in times]
