"""The order of a step's events, and the line of text in which a baseline stores it.

    graph:12 launch:0 [launch:1 launch:2]*24 sync:0

Each word is an event's kind and its number. Brackets repeat a run of words.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Each kind of event, with the meaning of its number.
KINDS = {
    "launch": "the index of a kernel that the host launches",
    "replayed": "the index of a kernel that runs within a CUDA graph",
    "graph": "the arguments of a call of a compiled graph",
    "training_graph": "the same, where autograd wraps the graph",
    "replay": "nothing: the host launches a CUDA graph",
    "managed_replay": "nothing: Inductor checks and launches one of its own CUDA graphs",
    "view": "nothing: an eager op launches no kernel",
    "autograd": "nothing: autograd records an eager op, or differentiates one",
    "tensors": "the tensors of a foreach op",
    "host_op": "the bytes that an op on the CPU reads and writes",
    "stream": "the stream that becomes the current one",
    "record": "the CUDA event that the current stream records",
    "wait": "the CUDA event that the current stream waits for",
    "sync": "the stream that the host waits for",
    "sync_event": "the CUDA event that the host waits for",
    "sync_device": "nothing: the host waits for every stream",
}
RUNS_KERNEL = ("launch", "replayed")
MOST_EVENTS = 5_000_000

_LONGEST_RUN = 2000
_FIRST_SYMBOL = 0x10000
_REPEATED_SYMBOLS = re.compile(rf"(.{{1,{_LONGEST_RUN}}}?)\1+|.")
_RUN_OF_WORDS = re.compile(r"\[([^][]*)\]\*(\d{1,9})|(\S+)")


class Event(NamedTuple):
    kind: str
    number: int = 0

    def __str__(self) -> str:
        return (
            f"{self.kind}:{self.number}" if self.number or self.kind in RUNS_KERNEL else self.kind
        )


def format_events(events: Iterable[Event]) -> str:
    return " ".join(map(str, events))


def fold_repeats(order: str) -> str:
    """Put each run of words that repeats in brackets, so that depth adds no length."""
    words = order.split()
    symbols = {word: chr(_FIRST_SYMBOL + index) for index, word in enumerate(dict.fromkeys(words))}
    folded = []
    for found in _REPEATED_SYMBOLS.finditer("".join(symbols[word] for word in words)):
        length = len(found[1] or found[0])
        run = " ".join(words[found.start() : found.start() + length])
        folded.append(f"[{run}]*{len(found[0]) // length}" if found[1] else run)
    return " ".join(folded)


def parse_events(order: str, kernels: int) -> list[Event]:
    """Return the events of a step that has so many kernels. Raise `ValueError` on bad text."""
    events: list[Event] = []
    for run, count, single in _RUN_OF_WORDS.findall(order):
        repeated = [_parse_event(word, kernels) for word in (single or run).split()]
        if len(events) + len(repeated) * int(count or 1) > MOST_EVENTS:
            raise ValueError(f"a step has at most {MOST_EVENTS:,} events")
        events += repeated * int(count or 1)
    return events


def _parse_event(word: str, kernels: int) -> Event:
    kind, _, number = word.partition(":")
    if kind not in KINDS or not (number or "0").isdecimal():
        raise ValueError(f"{word!r} is no event of a step")
    event = Event(kind, int(number or 0))
    if kind in RUNS_KERNEL and event.number >= kernels:
        raise ValueError(f"{word!r} names no kernel: the step has {kernels}")
    return event
