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
        self._captured = weakref.WeakKeyDictionary[Any, list[Action]]()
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
            frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
        )
        if not any(str(name).startswith(cuda_graphs.CAPTURING_PACKAGES) for name in callers):
            self._captured[graph] = self._capturing.enter_context(self._meter.capturing())

    def _end(self, real: Callable[..., None], graph: Any) -> None:
        self._capturing.close()
        real(graph)

    def _replay(self, real: Callable[..., None], graph: Any) -> None:
        if graph in self._captured and self._meter.is_recording:
            self._meter.note(EagerOp(host_events=[Event("replay")]))
            for action in self._captured[graph]:
                self._meter.note(action.what, is_replayed=True)
        real(graph)
