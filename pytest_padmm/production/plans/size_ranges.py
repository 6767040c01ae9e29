"""Find two entries of a plan whose ranges would both match one matmul.

An entry with a range is a line segment among the sizes (m, k, n), along the range's dim.
"""

import bisect
import collections
import itertools
import math
from collections.abc import Hashable, Mapping

from ...rules.plans import SizeRange
from ...rules.signature import Signature

_Ranges = Mapping[Signature, SizeRange]
_Overlap = tuple[Signature, Signature]
_OPENS, _CROSSES, _CLOSES = range(3)  # the order of a sweep's events at one size


def find_overlap(ranges: _Ranges) -> _Overlap | None:
    """Return such a pair, or None. The time is about linear in the number of entries."""
    lines = collections.defaultdict[Hashable, list[Signature]](list)
    planes = collections.defaultdict[tuple[int, int, Hashable], list[Signature]](list)
    for entry, span in ranges.items():
        lines[span.dim, _without(entry, span.dim)].append(entry)
        for dims in itertools.combinations(range(3), 2):
            if span.dim in dims:
                planes[*dims, _without(entry, *dims)].append(entry)
    found = itertools.chain(
        (_find_collinear(entries, ranges) for entries in lines.values()),
        (_find_crossing(entries, ranges, x, y) for (x, y, _), entries in planes.items()),
    )
    return next(filter(None, found), None)


def _without(entry: Signature, *dims: int) -> Hashable:
    """Return a key that is equal for entries which differ only in these dims."""
    return tuple(size for dim, size in enumerate(entry.shape) if dim not in dims), entry[1:]


def _find_collinear(entries: list[Signature], ranges: _Ranges) -> _Overlap | None:
    for first, second in itertools.pairwise(sorted(entries, key=lambda each: ranges[each].low)):
        if ranges[second].low <= (ranges[first].high or math.inf):
            return first, second
    return None


def _find_crossing(entries: list[Signature], ranges: _Ranges, x: int, y: int) -> _Overlap | None:
    """Sweep along dim `x`, and look for a range along `y` that meets an open one along `x`."""
    events: list[tuple[float, int, int]] = []
    for index, entry in enumerate(entries):
        span = ranges[entry]
        if span.dim == x:
            events += [(span.low, _OPENS, index), (span.high or math.inf, _CLOSES, index)]
        else:
            events.append((entry.shape[x], _CROSSES, index))
    opened: list[tuple[int, int]] = []  # sorted pairs of a size along `y` and an index
    for _, event, index in sorted(events):
        entry, span = entries[index], ranges[entries[index]]
        if event == _OPENS:
            bisect.insort(opened, (entry.shape[y], index))
        elif event == _CLOSES:
            del opened[bisect.bisect_left(opened, (entry.shape[y], index))]
        else:
            at = bisect.bisect_left(opened, (span.low, 0))
            if at < len(opened) and opened[at][0] <= (span.high or math.inf):
                return entries[opened[at][1]], entry
    return None
