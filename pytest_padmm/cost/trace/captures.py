"""Record the CUDA graphs that a program captures itself, to count them at each replay."""

import contextlib
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..._torch import cuda_graphs, private
from ..order import Event
from .meter import Meter
from .totals import Action, EagerOp


class ManualCaptures:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._captured = weakref.WeakKeyDictionary[Any, tuple[int, list[Action]]]()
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
            self._captured[graph] = self._meter.current_stream(), actions

    def _end(self, real: Callable[..., None], graph: Any) -> None:
        self._capturing.close()
        real(graph)

    def _replay(self, real: Callable[..., None], graph: Any) -> None:
        if graph in self._captured and self._meter.is_recording:
            self._meter.note(EagerOp(host_events=[Event("replay")]))
            capturing_stream, actions = self._captured[graph]
            for action in actions:  # the current stream takes the capturing one's place
                stream = None if action.stream == capturing_stream else action.stream
                self._meter.note(action.what, stream, is_replayed=True)
        real(graph)
