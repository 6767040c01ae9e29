"""Say what fills a step's memory, and that it does not fit."""

from ..counts import Counts
from .rates import Rates

_SHOWN_SHARE = 0.01


def size_text(size: int) -> str:
    if size >= 2**30:
        return f"{size / 2**30:,.2f} GiB"
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size:,} bytes"


def what_fills(counts: Counts) -> str:
    uses = sorted(counts.peak_by_use.items(), key=lambda each: -each[1])
    least = _SHOWN_SHARE * counts.peak_bytes
    return "at the peak: " + ", ".join(f"{use} {size_text(n)}" for use, n in uses if n >= least)


def does_not_fit(counts: Counts, rates: Rates) -> str:
    return (
        f"the step does not fit {rates.gpu}: it needs {size_text(counts.peak_bytes)}, estimated, "
        f"of {size_text(rates.memory_bytes)}; {what_fills(counts)}"
    )
