"""The order of a step's events, and the line of text in which a baseline stores it.

    graph:12 launch:0 [launch:1 launch:2]*24 sync:0

Each word is an event's kind and its number. Brackets repeat a run of words, and may nest.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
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
    "finish": "the CUDA event that the collective which was just launched records",
    "wait": "the CUDA event that the current stream waits for",
    "sync": "the stream that the host waits for",
    "sync_event": "the CUDA event that the host waits for",
    "sync_device": "nothing: the host waits for every stream",
}
RUNS_KERNEL = ("launch", "replayed")
ORDERS_STREAMS = ("stream", "record", "finish", "wait")  # which a CUDA graph holds too
MOST_EVENTS = 5_000_000

_RECORDS, _AWAITS = ("record", "finish"), ("wait", "sync_event")
_NEVER_RECORDED = 1  # within the step
_FIRST_SYMBOL = 0x10000
# Runs of up to 1, 2, 4 and so on to 2048 symbols that repeat.
_REPEATED_SYMBOLS = [re.compile(rf"(.{{1,{2**power}}}?)\1+") for power in range(12)]
_PARTS = re.compile(r"(\[)|\]\*(\d{1,9})|([^][\s]+|\S)")


class Event(NamedTuple):
    kind: str
    number: int = 0

    def __str__(self) -> str:
        return (
            f"{self.kind}:{self.number}" if self.number or self.kind in RUNS_KERNEL else self.kind
        )


def format_events(events: Iterable[Event]) -> str:
    return " ".join(map(str, events))


def reuse_cuda_events(events: Sequence[Event]) -> Iterator[Event]:
    """Give each CUDA event the lowest number that is free, so that repeated layers read alike."""
    is_awaited, later = [], set[int]()
    for kind, number in reversed(events):
        is_awaited.append(number in later)
        if kind in _AWAITS:
            later.add(number)
        elif kind in _RECORDS:
            later.discard(number)
    numbers: dict[int, int] = {}  # 0 is left for the events that nothing waits for
    for event, is_needed in zip(events, reversed(is_awaited), strict=True):
        if event.kind in _RECORDS and is_needed:
            taken = set(numbers.values())
            numbers[event.number] = next(n for n in itertools.count(2) if n not in taken)
            yield Event(event.kind, numbers[event.number])
        elif event.kind in _RECORDS:
            yield Event(event.kind)
        elif event.kind in _AWAITS:
            yield Event(event.kind, numbers.get(event.number, _NEVER_RECORDED))
            if not is_needed:
                numbers.pop(event.number, None)
        else:
            yield event


def fold_repeats(order: str) -> str:
    """Put each run of words that repeats in brackets, the shortest first.

    So neither depth nor gradient accumulation adds length.
    """
    texts: list[str] = []  # of each symbol: a word, or a run in brackets

    @functools.cache
    def symbol(text: str) -> str:
        texts.append(text)
        return chr(_FIRST_SYMBOL + len(texts) - 1)

    def spelled(symbols: str) -> str:
        return " ".join(texts[ord(each) - _FIRST_SYMBOL] for each in symbols)

    def folded(found: re.Match[str]) -> str:
        return symbol(f"[{spelled(found[1])}]*{len(found[0]) // len(found[1])}")

    symbols = "".join(map(symbol, order.split()))
    for pattern in _REPEATED_SYMBOLS:
        symbols = pattern.sub(folded, symbols)
    return spelled(symbols)


def parse_events(order: str, kernels: int) -> list[Event]:
    """Return the events of a step that has so many kernels. Raise `ValueError` on bad text."""
    events: list[Event] = []
    starts: list[int] = []  # of the runs whose bracket is open
    for bracket, count, word in _PARTS.findall(order):
        if bracket:
            starts.append(len(events))
        elif count and starts:
            start = starts.pop()
            if start + (len(events) - start) * int(count) > MOST_EVENTS:
                raise ValueError(f"a step has at most {MOST_EVENTS:,} events")
            events[start:] = events[start:] * int(count)
        else:
            events.append(_parse_event(word or f"]*{count}", kernels))
    if starts:
        raise ValueError("'[' is no event of a step: the bracket is not closed")
    return events


def _parse_event(word: str, kernels: int) -> Event:
    kind, _, number = word.partition(":")
    if kind not in KINDS or not (number or "0").isdecimal():
        raise ValueError(f"{word!r} is no event of a step")
    event = Event(kind, int(number or 0))
    if kind in RUNS_KERNEL and event.number >= kernels:
        raise ValueError(f"{word!r} names no kernel: the step has {kernels}")
    return event
