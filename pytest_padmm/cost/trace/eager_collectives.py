"""Record the collectives of eager code, and the waits that order them among its kernels."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from msgspec.structs import replace

from ..._torch import distributed, private
from ...simulate.collectives import CollectiveCall, FinishedFuture, FinishedWork
from ..counts import ASYNC, Stall
from ..order import Event
from .allocations import Allocations, Storage
from .collectives import count_collective
from .eager_ops import operand_of
from .locations import SourceLocation, SourceLocator
from .streams import event_number
from .totals import EagerOp, GraphRun

_CALLBACK_STREAM = -1  # NCCL runs a future's callbacks on a stream that is not the program's


class EagerCollectives:
    """A recorder of collectives, which hands each action to `note`.

    DDP waits for its futures in C++, unseen. So the first kernel that uses the buffer of such a
    future waits for it. A compiled graph likewise waits for the collectives behind its inputs.
    """

    def __init__(
        self,
        locator: SourceLocator,
        allocations: Allocations,
        note: Callable[[EagerOp], None],
        is_observing: Callable[[], bool],
    ) -> None:
        self._locator, self._note, self._is_observing = locator, note, is_observing
        self._allocations, self._last_location = allocations, SourceLocation()
        self._unwaited: dict[Storage, FinishedWork] = {}  # by the collective's buffers
        self._in_callback: FinishedWork | None = None
        self._sources: dict[str, str] = {}  # the line that calls each module that FSDP shards

    @property
    def stream(self) -> int | None:
        """The stream that takes the current one's place, if any does."""
        return _CALLBACK_STREAM if self._in_callback else None

    def watching(self) -> private.Patch:
        return private.together(
            private.wrap_public(FinishedWork, "wait", self._wait_for_work),
            private.wrap_public(FinishedFuture, "wait", self._wait_for_future),
            private.wrap_public(FinishedFuture, "then", self._run_callback),
        )

    def add(
        self, call: CollectiveCall, result: Any, location: SourceLocation, node: Any, on_gpu: bool
    ) -> None:
        """Record a collective that just started. `node` is autograd's, in a backward pass."""
        phase, location = "backward" if node else "forward", self._locate(location, node)
        is_barrier = call.kind == "barrier" and dist.get_backend(call.group) != "gloo"
        if not (on_gpu or is_barrier):
            self._note(
                EagerOp(
                    caveats=[f"the {call.kind} of CPU tensors at {location.source} is not priced"]
                )
            )
            return
        sides = ([operand_of(each) for each in side] for side in (call.inputs, call.outputs))
        kernel = count_collective(call.kind, call.group, *sides)
        work: Any = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        is_async = call.arguments["async_op"] and isinstance(work, FinishedWork)
        traits = ("eager", ASYNC) if is_async else ("eager",)
        kernel = replace(kernel, traits=traits, phase=phase, **location._asdict())
        syncs = [Stall("a barrier", **location._asdict())] if is_barrier else []
        buffers = (
            list(filter(None, map(self._allocations.of, (*call.inputs, *call.outputs))))
            if on_gpu
            else []
        )
        self._note(EagerOp([kernel], syncs, module=location.module, inputs=buffers))
        if is_async:
            self._note(EagerOp(host_events=[Event("finish", event_number(work))]))
            self._unwaited |= dict.fromkeys(buffers, work)

    def _locate(self, location: SourceLocation, node: Any) -> SourceLocation:
        """Improve on an op's location, since hooks start most collectives."""
        if node and not location.source:
            location = self._last_location
        if node and node.name().endswith("AccumulateGrad"):  # DDP's, which `backward()` starts
            location = location._replace(source=self._locator.here().source or location.source)
        if (module := distributed.sharded_module()) is None:
            return location
        if not node:
            self._sources.setdefault(module, location.source)
        return SourceLocation(module, self._sources.get(module, location.source))

    def before(self, what: GraphRun | EagerOp) -> None:
        """Note the waits that an action implies."""
        if isinstance(what, GraphRun):
            self._last_location = what.caller
        elif what.kernels and what.kernels[0].source:
            self._last_location = SourceLocation(what.kernels[0].module, what.kernels[0].source)
        if not (self._unwaited or self._in_callback):
            return
        used: list[Storage] = list(filter(None, (*what.inputs, *what.outputs)))
        for storage in used:
            work = self._unwaited.get(storage)
            if self._in_callback:
                self._unwaited[storage] = self._in_callback
            elif work and (work.has_future or isinstance(what, GraphRun)):
                self._wait(work)

    def _wait(self, work: FinishedWork) -> None:
        if not self._in_callback:
            self._unwaited = {key: each for key, each in self._unwaited.items() if each is not work}
        self._note(EagerOp(host_events=[Event("wait", event_number(work))]))

    def _wait_for_work(self, real: Callable[..., bool], work: Any, *args: Any, **kw: Any) -> bool:
        if work.is_async and self._is_observing():
            self._wait(work)
        return real(work, *args, **kw)

    def _wait_for_future(self, real: Callable[..., Any], future: FinishedFuture) -> Any:
        if self._is_observing():
            self._wait(future.work)
        return real(future)

    def _run_callback(self, real: Callable[..., Any], future: FinishedFuture, callback: Any) -> Any:
        if not self._is_observing():
            return real(future, callback)
        before, self._in_callback = self._in_callback, future.work
        try:
            self._wait(future.work)
            result = real(future, callback)
            self._note(EagerOp(host_events=[Event("record", event_number(future.work))]))
        finally:
            self._in_callback = before
        return result
