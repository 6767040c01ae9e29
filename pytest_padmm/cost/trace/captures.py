"""Record the CUDA graphs that a program captures itself, to count them at each replay."""

import contextlib
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._torch import cuda_graphs, private
from ..order import Event
from .allocations import Storage
from .meter import Meter
from .totals import Action, EagerOp


class _Capture(NamedTuple):
    stream: int
    start: int  # the tick
    actions: list[Action]
    temporaries: list[Storage]


class ManualCaptures:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._captured = weakref.WeakKeyDictionary[Any, _Capture]()
        self._capturing = contextlib.ExitStack()

    def watching(self) -> private.Patch:
        graph = torch.cuda.CUDAGraph
        return private.together(
            self._capturing,
            private.wrap_public(graph, "capture_begin", self._begin),
            private.wrap_public(graph, "capture_end", self._end),
            private.wrap_public(graph, "replay", self._replay),
        )

    def _begin(self, real: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        real(graph, *args, **kwargs)
        callers = (
            frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe(1))
        )
        if not any(str(name).startswith(cuda_graphs.CAPTURING_PACKAGES) for name in callers):
            actions = self._capturing.enter_context(self._meter.capturing())
            stream, start = self._meter.current_stream(), self._meter.allocations.tick
            self._captured[graph] = _Capture(stream, start, actions, [])

    def _end(self, real: Callable[..., None], graph: Any) -> None:
        if capture := self._captured.get(graph):
            capture.temporaries.extend(self._meter.allocations.freed_since(capture.start))
        self._capturing.close()
        real(graph)

    def _replay(self, real: Callable[..., None], graph: Any) -> None:
        if graph in self._captured and self._meter.is_recording:
            self._meter.note(EagerOp(host_events=[Event("replay")]))
            self._note_again(self._captured[graph])
        real(graph)

    def _note_again(self, capture: _Capture) -> None:
        """Note a capture's actions, with the current stream in place of the capturing one."""
        allocations = self._meter.allocations
        shift = allocations.tick - capture.start
        twins: dict[Any, Any] = allocations.repeat(capture.temporaries, capture.start)
        for what, stream, _, tick, _ in capture.actions:
            inputs: Any = [twins.get(each, each) for each in what.inputs]
            outputs: Any = [twins.get(each, each) for each in what.outputs]
            allocations.tick = tick + shift
            own_stream = None if stream == capture.stream else stream
            self._meter.note(what._replace(inputs=inputs, outputs=outputs), own_stream, True)
