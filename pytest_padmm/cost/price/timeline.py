"""Price a step's events in their order, with a clock for the host and one for each stream.

A kernel starts when the host has launched it and its stream is free. The host runs ahead until a
sync makes it wait. The step is repeated, so that it starts where the one before left the clocks.

The collectives of one process group run one after another, whichever streams they are on.
"""

import bisect
import collections
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..counts import ASYNC, CountedKernel, Counts
from ..order import ORDERS_STREAMS, RUNS_KERNEL, Event
from . import estimate, host
from .rates import Rates

HOST = "host"
_REPEATS, _DRAWN_POINTS = 3, 500
_STAGED_BYTES = 64 << 10  # the driver takes a smaller copy from pageable memory at once
_BUSY_SHARE = 0.9  # of the step, from which on the GPU is what limits it

KernelPrice = Callable[[CountedKernel, Rates], float]


class Span(NamedTuple):
    """The time that an event takes on one track: the host, or a stream."""

    track: str
    name: str
    start_us: float
    duration_us: float
    kernel: CountedKernel | None = None
    is_wait: bool = False


class Bar(NamedTuple):
    """Spans that follow each other on a track, joined for a drawing."""

    track: str
    start_us: float
    end_us: float
    is_wait: bool


@dataclass(frozen=True)
class Timeline:
    step_us: float  # from one warm step to the next
    host_us: float  # the host's work, without its waits
    busy_us: float  # the busiest stream's kernels, with their gaps and without collectives
    spans: list[Span]  # of one step, which starts at 0
    steady_spans: list[Span]  # of a later one, for which the host may be far ahead

    @property
    def limit(self) -> str:
        """What limits the step: "the GPU", "communication" or "the host"."""
        if self.busy_us >= _BUSY_SHARE * self.step_us:
            return "the GPU"
        is_linked = self.busy_us + self.exposed_us >= _BUSY_SHARE * self.step_us
        return "communication" if is_linked else "the host"

    @property
    def exposed_us(self) -> float:
        return sum(time_us for _, time_us in self.exposed)

    @functools.cached_property
    def exposed(self) -> list[tuple[CountedKernel, float]]:
        """List the collectives, each with the time that no kernel or earlier collective hides."""
        on_gpu = sorted(
            (span.start_us, span.start_us + span.duration_us, at, span.kernel)
            for at, span in enumerate(self.steady_spans)
            if span.kernel and span.track != HOST
        )
        ends, covered = [-math.inf], [0.0]  # the kernels' time up to each end of a busy stretch
        for start_us, end_us, _, kernel in on_gpu:
            if kernel.kind != "collective" and end_us > ends[-1]:
                covered.append(covered[-1] + end_us - max(start_us, ends[-1]))
                ends.append(end_us)

        def covered_until(time_us: float) -> float:
            at = bisect.bisect_left(ends, time_us)
            if at == len(ends):
                return covered[-1]
            return max(covered[at] - (ends[at] - time_us), covered[at - 1])

        found, last_us = [], -math.inf
        for start_us, end_us, _, kernel in on_gpu:
            if kernel.kind == "collective":
                start_us, last_us = max(start_us, last_us), max(end_us, last_us)
                hidden_us = covered_until(last_us) - covered_until(start_us)
                found.append((kernel, max(last_us - start_us - hidden_us, 0.0)))
        return found

    def bars(self) -> tuple[Bar, ...]:
        """Join the spans that no drawing could tell apart."""
        bars: list[Bar] = []
        spans = self.spans
        if any(each.is_wait for each in spans):
            spans = [part for each in spans for part in _wrapped(each, self.step_us)]
        for span in sorted(spans, key=lambda each: (each.track, each.start_us)):
            bar = Bar(span.track, span.start_us, span.start_us + span.duration_us, span.is_wait)
            if bars and (bars[-1].track, bars[-1].is_wait) == (bar.track, bar.is_wait):
                is_close = bar.start_us - bars[-1].end_us < self.step_us / _DRAWN_POINTS
                bar = bars.pop()._replace(end_us=bar.end_us) if is_close else bar
            bars.append(bar)
        return tuple(bars)


def _wrapped(span: Span, step_us: float) -> list[Span]:
    """Move what runs past the step's end to its start, where it ran for the step before."""
    start_us = span.start_us % step_us
    within_us = min(span.duration_us, step_us - start_us)
    parts = [(start_us, within_us), (0.0, span.duration_us - within_us)]
    return [span._replace(start_us=at, duration_us=length) for at, length in parts if length > 0]


def price(counts: Counts, rates: Rates, kernel_us: KernelPrice = estimate.time_us) -> Timeline:
    clocks, events = _Clocks(counts, rates, kernel_us), counts.events
    spans: list[Span] = []
    for _ in range(_REPEATS):
        before = clocks.start_step()
        for event in events:
            clocks.advance(event)
        # A host that never waits runs ever further ahead, so the first step is the one to draw.
        if not spans or any(each.is_wait for each in clocks.spans):
            spans = clocks.spans
    step_us = max(now - before.get(track, 0.0) for track, now in clocks.now.items())
    busy_us = max(clocks.busy_us.values(), default=0)
    return Timeline(step_us, clocks.host_us, busy_us, spans, clocks.spans)


class _Clocks:
    def __init__(self, counts: Counts, rates: Rates, kernel_us: KernelPrice) -> None:
        self._kernels, self._rates = counts.kernels, rates.host
        self._durations = [
            kernel_us(each, rates) / rates.rooflines[estimate.class_of(each, rates)].concurrency
            for each in counts.kernels
        ]
        self._further_us = [host.further_launches_us(each, rates) for each in counts.kernels]
        self._recorded: dict[int, float] = {}  # the time at which each CUDA event completes
        self._groups = collections.defaultdict[tuple[int, ...], float](float)  # when each is free
        self._collective_end_us, self._is_in_replay = 0.0, False
        self.now = collections.defaultdict[str, float](float, {HOST: 0.0})
        self.start_step()

    def start_step(self) -> dict[str, float]:
        """Forget the last step's spans and sums, and return a copy of the clocks."""
        self._stream, self._origin = _stream(0), self.now[HOST]
        self.spans: list[Span] = []
        self.host_us, self.busy_us = 0.0, collections.defaultdict[str, float](float)
        return dict(self.now)

    def advance(self, event: Event) -> None:
        now, kernel = self.now, None
        if event.kind in RUNS_KERNEL:
            kernel = self._kernels[event.number]
        elif event.kind == "stream":
            self._stream = _stream(event.number)
        elif event.kind == "record":
            self._recorded[event.number] = max(now[self._stream], now[HOST])
        elif event.kind == "finish":
            self._recorded[event.number] = self._collective_end_us
        elif event.kind == "wait":
            now[self._stream] = max(now[self._stream], self._recorded.get(event.number, 0.0))
        elif event.kind == "sync":
            self._wait_until(now[_stream(event.number)])
        elif event.kind == "sync_event":
            self._wait_until(self._recorded.get(event.number, 0.0))
        elif event.kind == "sync_device":
            self._wait_until(max(now.values()))

        if event.kind not in ORDERS_STREAMS:
            self._is_in_replay = "replay" in event.kind
        elif self._is_in_replay:
            return
        work_us = host.host_us(event, self._kernels, self._rates)
        if event.kind == "launch":
            work_us += self._further_us[event.number]
        if work_us:
            name = f"launch {kernel.op}" if kernel else event.kind.replace("_", " ")
            self._occupy(Span(HOST, name, now[HOST], work_us, kernel))
            self.host_us += work_us
        if kernel:
            gap_us = self._rates["replayed gap" if event.kind == "replayed" else "gap"]
            start_us = max(now[self._stream] + gap_us, now[HOST])
            duration_us = self._durations[event.number]
            if kernel.kind == "collective":
                self._communicate(kernel, start_us, duration_us)
                return
            self._occupy(Span(self._stream, str(kernel), start_us, duration_us, kernel))
            self.busy_us[self._stream] += gap_us + duration_us
            if "pageable" in kernel.traits and kernel.bytes_moved > 2 * _STAGED_BYTES:
                self._wait_until(now[self._stream])  # even if the copy is non-blocking

    def _communicate(self, kernel: CountedKernel, ready_us: float, duration_us: float) -> None:
        group, track = kernel.shape[1:], self._stream
        start_us = max(ready_us, self._groups[group])
        self._groups[group] = self._collective_end_us = start_us + duration_us
        if ASYNC in kernel.traits:
            track = f"group {list(self._groups).index(group)}"
        self._occupy(Span(track, str(kernel), start_us, duration_us, kernel))

    def _wait_until(self, end_us: float) -> None:
        start_us = self.now[HOST]
        if end_us > start_us:
            self._occupy(Span(HOST, "wait for the GPU", start_us, end_us - start_us, is_wait=True))

    def _occupy(self, span: Span) -> None:
        self.now[span.track] = span.start_us + span.duration_us
        self.spans.append(span._replace(start_us=span.start_us - self._origin))


def _stream(number: int) -> str:
    return f"stream {number}"
