"""Turn two records of one check into a finding."""

from collections.abc import Iterator

from ..schema.baselines import Latency, Padding
from ..schema.results import Finding
from . import decisions, latency, padding_text
from . import latency_text as words


def of_padding(name: str, before: Padding, now: Padding, then: str, torch: str) -> Finding:
    """`then` and `torch` are the two versions of torch."""
    found = decisions.compare(before, now)
    if found.changes:
        return Finding("padding", name, "changed", padding_text.padding_changes(found, then, torch))
    if not (found.unstable or found.winners):
        return Finding("padding", name, "same")
    timed = [padding_text.unstable_decisions(found), padding_text.new_winners(found)]
    text = "\n".join(filter(None, timed))
    return Finding("padding", name, "unstable" if found.unstable else "new winner", text)


def of_memory(name: str, before: Latency, now: Latency) -> Iterator[Finding]:
    text = words.memory(before, now)
    if latency.grew(before.peak_bytes, now.peak_bytes):
        yield Finding("memory", name, "larger", text)
    elif latency.grew(now.peak_bytes, before.peak_bytes):
        yield Finding("memory", name, "smaller", f"{text}; update the baseline to keep the gain")
    elif before.peak_bytes is not None:
        yield Finding("memory", name, "same")
