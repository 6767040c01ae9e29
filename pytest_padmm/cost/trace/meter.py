"""`Meter`: record what a step runs, in order, and count it when its cost is asked for."""

import collections
import contextlib
import functools
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ..._torch import autotuning, counting, dynamo, eager, gpu_facts, private, simulating
from ...errors import CannotTell
from ...simulate import collectives
from ...simulate.simulation import Simulation
from ..counts import Stall
from ..order import Event
from . import op_calls
from .allocations import Allocations, Storage
from .dynamo_events import DynamoEvents
from .eager_collectives import EagerCollectives
from .eager_ops import EagerOps
from .locations import SourceLocation, SourceLocator
from .scheduled import LoweredGraph
from .streams import StreamCalls
from .totals import Action, CallTotals, EagerOp, GraphCounter, GraphRun

UNKNOWN = "what a step costs on a GPU"


class Meter:
    """A recorder of graph runs and eager ops, on a target that is a GPU or simulates one.

    A test that asks for no cost must not pay for one. So a schedule is counted only in `count`, an
    error is kept until then, and nothing stays patched after `recording`.
    """

    def __init__(self, works: bool, simulation: Simulation | None = None) -> None:
        self.works, self._simulation = works, simulation
        self.allocations = Allocations()
        self.actions: list[Action] = []
        self.locator = SourceLocator()
        self.dynamo = DynamoEvents(self.locator)
        self.before_action: Callable[[], None] = lambda: None
        memory = simulation.ops.memory if simulation else None
        self._eager_ops = EagerOps(
            self.locator, self._is_on_gpu, memory, self.allocations, self._capability
        )
        self._streams = StreamCalls(self._note_stream_call)
        self._collectives = EagerCollectives(
            self.locator, self.allocations, self.note, lambda: self._is_users_call
        )
        self._counter = GraphCounter()
        self._graphs: list[tuple[Any, LoweredGraph]] = []
        self._callers = collections.defaultdict[str, list[SourceLocation]](list)  # by compile
        self._error: Exception | None = None
        self._mode: Any = None
        self._patches: contextlib.ExitStack | None = None
        self._is_in_step = False
        if simulation:
            simulation.ops.on_guess = self._note_guess

    @property
    def is_recording(self) -> bool:
        return self._patches is not None

    def take(self) -> list[Action]:
        """Return the actions so far, and start a new list."""
        actions, self.actions = self.actions, []
        return actions

    def count(self, actions: Iterable[Action], held: Iterable[Storage]) -> CallTotals:
        """Count a call. `held` has what outlives it, and may have any other storage."""
        if not self.works:
            raise CannotTell(UNKNOWN)
        with self._guarded(), self.paused():
            if self._error is None:
                return CallTotals(
                    actions, held, self._counter, _workspace_bytes(self._capability())
                )
        if isinstance(self._error, CannotTell):
            raise self._error
        # An error that quotes Inductor's IR runs to pages.
        cause = textwrap.shorten(repr(self._error), 200)
        raise private.changed(f"counting the cost fails ({cause})") from self._error

    def close(self) -> None:
        """Release Inductor's graphs."""
        self.actions, self._graphs, self._counter = [], [], GraphCounter()

    def watching_dynamo(self) -> private.Patch:
        """Patch the method that logs a graph break, since Dynamo keeps no list of them.

        If torch stops calling it, the tests that plant a break fail.
        """
        return counting.LOG_GRAPH_BREAK.wrap(self._log_break)

    @contextlib.contextmanager
    def recording(self, eager_ops: bool = True) -> Iterator[None]:
        """Record the runs of graphs, and the eager ops within `in_step` or a backward pass."""
        if not self.works or self.is_recording:
            yield
            return
        try:
            with contextlib.ExitStack() as self._patches:
                for compiled, graph in self._graphs:
                    self._patch_graph(self._patches, compiled, graph)
                self._patches.enter_context(self.allocations.watching())
                if eager_ops:
                    self._mode = self._patches.enter_context(counting.observer(self._note_op))
                    self._patches.enter_context(self._beside_ops())
                yield
        finally:
            self._patches = self._mode = None

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        before, self._is_in_step = self._is_in_step, True
        try:
            yield
        finally:
            self._is_in_step = before

    @contextlib.contextmanager
    def capturing(self) -> Iterator[list[Action]]:
        """Record into a list of its own, since what a CUDA graph captures does not run yet."""
        before, self.actions = self.actions, []
        try:
            with self.recording(), self.in_step():
                yield self.actions
        finally:
            self.actions = before

    def paused(self) -> private.Patch:
        """Count no eager op in a block, as while a graph compiles or runs."""
        return counting.without(self._mode) if self._mode else contextlib.nullcontext()

    def storages(self, results: object) -> list[Storage]:
        with self._guarded():
            return list(filter(None, map(self._storage, eager.tensors(results))))
        return []

    def note_compile(self) -> str:
        """Note a graph that Dynamo hands over, and return the id of its compile."""
        with self._guarded():
            return self.dynamo.note_compile()
        return ""

    def follow(self, compiled: Any, graph: LoweredGraph) -> None:
        """Record each run of a graph that was just lowered."""
        if self.works and graph.scheduled and hasattr(compiled, counting.GRAPH_CALL):
            self._graphs.append((compiled, graph))
            if self._patches:
                self._patch_graph(self._patches, compiled, graph)

    def note(
        self, what: GraphRun | EagerOp | None, stream: int | None = None, is_replayed: bool = False
    ) -> None:
        if what is not None:
            self.before_action()
            self._collectives.before(what)
            stream = self.current_stream() if stream is None else stream
            tick, deterministic = self.allocations.tick, op_calls.deterministic_kinds()
            self.actions.append(Action(what, stream, is_replayed, tick, deterministic))
            self.allocations.tick += 1

    def _capability(self) -> tuple[int, int]:
        if self._simulation:
            return self._simulation.gpu.capability
        return torch.cuda.get_device_capability() if torch.cuda.is_initialized() else (9, 0)

    def _note_guess(self, guess: str) -> None:
        if self.is_recording:
            caveat = f"the step depends on values that do not exist, so we took {guess}"
            stream, tick = self.current_stream(), self.allocations.tick
            self.actions.append(Action(EagerOp(caveats=[caveat]), stream, tick=tick))

    def current_stream(self) -> int:
        if self._collectives.stream:
            return self._collectives.stream
        if self._simulation:
            return self._simulation.current_stream
        return int(torch.cuda.current_stream().stream_id) if torch.cuda.is_initialized() else 0

    def _beside_ops(self) -> private.Patch:
        """Patch the launches and waits that are no ops, which no dispatch mode sees."""
        dynamo.build_function_tables()
        patches = [
            dynamo.COMPILE_FRAME.wrap(self._compile_unobserved),
            simulating.JIT_FUNCTION["run"].wrap_uncompiled(self._launch_triton),
            autotuning.RUN_TRITON_AUTOTUNER.wrap_uncompiled(self._launch_triton),
            gpu_facts.SYNCHRONIZE.wrap_uncompiled(self._synchronize),
            *(
                private.wrap_public(owner, "empty_cache", self._empty_cache)
                for owner in (torch.cuda, torch.accelerator)
            ),
            counting.TENSOR_TEXT.wrap_uncompiled(self._print),
            simulating.lists_made_on_cpu(),
            self._streams.watching(),
            self._collectives.watching(),
        ]
        if self._simulation and not self._simulation.ops.memory.has_meta:
            # A CPU tensor stands for the GPU's here, so these methods would run no op.
            names = ("cpu", "tolist")
            patches += (private.wrap_public(torch.Tensor, n, self._copy_to_host) for n in names)
        return private.together(*patches)

    def _patch_graph(self, stack: contextlib.ExitStack, compiled: Any, graph: LoweredGraph) -> None:
        run = getattr(compiled, counting.GRAPH_CALL)
        setattr(compiled, counting.GRAPH_CALL, functools.partial(self._run_graph, run, graph))
        stack.callback(setattr, compiled, counting.GRAPH_CALL, run)

    def _run_graph(self, run: Callable[..., Any], graph: LoweredGraph, args: list[Any]) -> Any:
        outputs: list[Storage | None] = []
        replayed: set[int] = set()
        found: dict[object, int] = {}
        with self.paused():
            with self._guarded():
                sizes = self._integers(graph, args)
                on_host = [t for t in eager.tensors(args) if t.ndim and not self._is_on_gpu(t)]
                is_pinned = bool(on_host) and all(tensor.is_pinned() for tensor in on_host)
                inputs, caller = list(map(self._storage, args)), self._caller(graph)
                tf32 = op_calls.tf32()
                self.note(
                    GraphRun(
                        graph, sizes, tf32, caller, inputs, outputs, is_pinned, replayed, found
                    )
                )
            ops = self._simulation and self._simulation.ops
            finding = ops.finding_sizes(found) if ops else contextlib.nullcontext()
            with graph.parts.running(replayed), finding:
                results = run(args)
            with self._guarded():
                outputs += (self._storage(each, is_result=True) for each in results)
        return results

    def _integers(self, graph: LoweredGraph, args: list[Any]) -> tuple[int | None, ...]:
        """Return a graph's integer arguments, and the sum of each that counts a mask's blocks."""
        found = [each if isinstance(each, int) else None for each in args]
        for index in graph.block_counts:
            counts = args[index]
            if self._simulation:
                counts = self._simulation.ops.memory.known_values(counts)
            if counts is not None and not (
                counts.is_cuda and torch.cuda.is_current_stream_capturing()
            ):
                found[index] = int(counts.sum())
        return tuple(found)

    def _caller(self, graph: LoweredGraph) -> SourceLocation:
        """Locate a graph's call. Backward graphs run in the reverse order of their forward ones."""
        callers = self._callers[graph.compile_id]
        if graph.record.phase == "backward":
            return callers.pop() if callers else SourceLocation()
        callers.append(self.locator.here())
        return callers[-1]

    def _note_op(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        with self._guarded():
            node = counting.AUTOGRAD_NODE.get()()
            if (self._is_in_step or node) and not counting.COMPILE_CONTEXT.get()():
                call = collectives.parse_call(op, args, kwargs)
                if call:
                    location, on_gpu = (
                        self._eager_ops.locate(node),
                        self._is_on_gpu(call.outputs[0]),
                    )
                    self._collectives.add(call, result, location, node, on_gpu)
                    return
                arguments = eager.named_arguments(op, args, kwargs)
                self.note(self._eager_ops.count(op, arguments, result, node))

    def _launch_triton(self, real: Callable[..., Any], kernel: Any, *args: Any, **kw: Any) -> Any:
        """Count a hand-written kernel once, without the trials of its autotuner."""
        with self._guarded():
            if self._is_users_call and not kw.get("warmup"):
                node = counting.AUTOGRAD_NODE.get()()
                self.note(self._eager_ops.count_triton(kernel, args, kw, node))
        with self.paused():
            return real(kernel, *args, **kw)

    def _synchronize(self, real: Callable[[], None]) -> None:
        self._note_stream_call(Event("sync_device"), None, op_calls.SYNCHRONIZE)
        real()

    def _empty_cache(self, real: Callable[[], None]) -> None:
        """Count the wait of `cudaFree`. The allocations that follow it are not priced."""
        self._note_stream_call(Event("sync_device"), None, "empty_cache()")
        real()

    def _note_stream_call(self, event: Event, stream: int | None, sync: str | None) -> None:
        with self._guarded():
            if self._is_users_call:
                self.note(EagerOp((), [self._stall(sync)] if sync else [], [event]), stream)

    def _print(self, real: Callable[..., str], tensor: torch.Tensor, **options: Any) -> str:
        with self._guarded():
            if self._is_users_call and self._is_on_gpu(tensor):
                self.note(EagerOp(syncs=[self._stall("printing a tensor")]))
        with self.paused():
            return real(tensor, **options)

    def _copy_to_host(self, real: Callable[..., Any], tensor: Any, *args: Any, **kw: Any) -> Any:
        with self._guarded():
            if self._is_users_call and self._is_on_gpu(tensor):
                self.note(self._eager_ops.count_stand_in_copy(tensor))
        return real(tensor, *args, **kw)

    def _stall(self, reason: str) -> Stall:
        location = self.locator.here()
        return Stall(reason, location.source, location.module)

    @property
    def _is_users_call(self) -> bool:
        """False for the compiler's own calls, which come while counting is paused."""
        is_running = self._is_in_step or counting.AUTOGRAD_NODE.get()()
        return bool(is_running) and counting.is_active(self._mode)

    def _log_break(self, real: Callable[..., None], tracer: Any, *args: Any, **kw: Any) -> None:
        with self._guarded():
            self.dynamo.note_break(tracer, kw["exc"] if "exc" in kw else args[-1])
        real(tracer, *args, **kw)

    def _compile_unobserved(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self.paused():
            return real(*args, **kwargs)

    def _is_on_gpu(self, tensor: torch.Tensor) -> bool:
        if eager.is_fake(tensor):
            return False
        if self._simulation:
            return self._simulation.ops.memory.is_on_gpu(tensor)
        return tensor.device.type in ("meta", "cuda")

    def _storage(self, value: object, is_result: bool = False) -> Storage | None:
        if isinstance(value, torch.Tensor) and self._is_on_gpu(value):
            return self.allocations.of(value, is_result)
        return None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = self._error or error


def _workspace_bytes(capability: tuple[int, int]) -> int:
    """Return what torch gives cuBLAS, for each thread and stream that multiplies."""
    return 32 << 20 if capability >= (9, 0) else 8320 << 10
