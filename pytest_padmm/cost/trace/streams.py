"""Observe what a program does with CUDA streams and events, none of which is an op."""

import itertools
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from ..._torch import private
from ...simulate.cuda_runtime import SimulatedEvent
from ...simulate.stand_in_class import stand_in_class
from ..order import Event

# It gets the event, the stream that it happens on if that is not the current one, and the name of
# the host sync that it is, if any.
NoteStreamCall = Callable[[Event, int | None, str | None], None]


_numbers = itertools.count()


class _PatchableEvent(torch.Event):
    """A `torch.Event`, whose own methods are built in."""


def observable_events(is_simulated: bool) -> private.Patch:
    """Have `torch.Event` make events whose calls `StreamCalls` sees."""
    make = SimulatedEvent if is_simulated else _PatchableEvent
    return mock.patch.object(torch, "Event", stand_in_class(torch.Event, make))


def event_number(event: Any) -> int:
    """Keep the number on the event. A weak reference to one crashes torch 2.11's collector."""
    return int(vars(event).setdefault("padmm_number", next(_numbers)))


class StreamCalls:
    def __init__(self, note: NoteStreamCall) -> None:
        self._note = note

    def watching(self) -> private.Patch:
        """Patch the four methods that all the others of `Stream` and `Event` call."""
        patches = [private.wrap_public(torch.cuda.Stream, "synchronize", self._synchronize_stream)]
        for event in (torch.cuda.Event, _PatchableEvent):
            patches += [
                private.wrap_public(event, "record", self._on_stream("record")),
                private.wrap_public(event, "wait", self._on_stream("wait")),
                private.wrap_public(event, "synchronize", self._synchronize_event),
            ]
        return private.together(*patches)

    def _on_stream(self, kind: str) -> Callable[..., None]:
        def call(real: Callable[..., None], event: Any, stream: Any = None) -> None:
            stream_id = None if stream is None else stream.stream_id
            self._note(Event(kind, event_number(event)), stream_id, None)
            real(event, stream)

        return call

    def _synchronize_event(self, real: Callable[..., None], event: Any) -> None:
        self._note(Event("sync_event", event_number(event)), None, "an event's synchronize()")
        real(event)

    def _synchronize_stream(self, real: Callable[..., None], stream: Any) -> None:
        self._note(Event("sync", stream.stream_id), None, "a stream's synchronize()")
        real(stream)
