"""Draw a step's timeline, as text or as an image."""

from collections.abc import Iterator, Sequence

from ..cost.price.timeline import Bar
from .findings.cost_text import duration

_KEY = "# is work, - is a little, and . is a wait for the GPU"
_COLUMNS, _LITTLE = 60, 0.05


def text_timeline(bars: Sequence[Bar], end_us: float | None = None) -> Iterator[str]:
    """Yield a title, and a row for each track. A column shows what fills most of it."""
    end_us = end_us or max((bar.end_us for bar in bars), default=0)
    yield f"estimated timeline of {duration(end_us)}; {_KEY}"
    width_us = end_us / _COLUMNS
    for track in dict.fromkeys(bar.track for bar in bars):
        own = [bar for bar in bars if bar.track == track]
        row = "".join(_column(own, n * width_us, (n + 1) * width_us) for n in range(_COLUMNS))
        yield f"  {track:9}|{row}|"


def _column(bars: Sequence[Bar], start_us: float, end_us: float) -> str:
    filled = {"#": 0.0, ".": 0.0}
    for bar in bars:
        overlap_us = min(bar.end_us, end_us) - max(bar.start_us, start_us)
        filled["." if bar.is_wait else "#"] += max(overlap_us, 0)
    filled[" "] = end_us - start_us - sum(filled.values())
    most = max(filled, key=filled.__getitem__)
    return "-" if most == " " and filled["#"] > _LITTLE * (end_us - start_us) else most
