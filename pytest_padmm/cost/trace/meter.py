"""`Meter`: note what one call runs, and count it when someone asks."""

import collections
import contextlib
import functools
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..._torch import autotuning, counting, dynamo, eager, gpu_facts, private, simulating
from ...errors import CannotTell
from ...simulate.simulation import Simulation
from ..counts import Counts, Stall
from . import op_calls
from .dynamo_events import DynamoEvents
from .eager_ops import EagerOps
from .locations import SourceLocation, SourceLocator
from .memory import Storage, storage_of
from .scheduled import LoweredGraph
from .totals import CallTotals, EagerOp, GraphRun

UNKNOWN = "what a step costs on a GPU"
_RECURRENT = "cuDNN's recurrent kernels are not modelled, so such a layer's cost is a guess"


class Meter:
    """It notes calls only inside `recording`, and on a target that is a GPU or simulates one.

    A test that asks for no cost must not pay for one. So a schedule is counted only in `counts`, an
    error is kept until then, and nothing stays patched after `recording`.
    """

    def __init__(self, works: bool, simulation: Simulation | None = None) -> None:
        self.works, self._simulation = works, simulation
        self._locator = SourceLocator()
        self._dynamo = DynamoEvents(self._locator)
        self._eager_ops = EagerOps(self._locator, self._on_gpu)
        self._events: list[GraphRun | EagerOp] | None = []
        self._kept: list[Storage] = []
        self._totals: CallTotals | None = None
        self._error: Exception | None = None
        self._mode: Any = None
        self._patches: contextlib.ExitStack | None = None  # while it records
        self._in_function = False
        self._callers: dict[object, list[SourceLocation]] = collections.defaultdict(
            list
        )  # of each trace

    def counts(self) -> tuple[Counts, list[str]]:
        """The counts, and what they leave out or guess."""
        if not self.works:
            raise CannotTell(UNKNOWN)
        if self._totals is None and self._error is None:
            if self._events is None:
                raise RuntimeError("this run ended with its test")
            with self._guarded():
                self._totals = CallTotals(self._events, self._kept)
        if self._error or not (totals := self._totals):
            # An error that quotes Inductor's IR runs to pages.
            cause = textwrap.shorten(repr(self._error), 200)
            raise private.changed(f"counting the cost fails ({cause})") from self._error
        stalls = (self._dynamo.breaks, tuple(totals.syncs), tuple(self._dynamo.recompiles))
        counts = Counts(tuple(totals.kernels), totals.peak, *stalls)
        if self._locator.met_recurrent_layer:
            return counts, [*totals.unknown, _RECURRENT]
        return counts, list(totals.unknown)

    def close(self) -> None:
        """Let go of Inductor's graphs."""
        self._events = None

    @contextlib.contextmanager
    def recording(self, eager_ops: bool = True) -> Iterator[None]:
        """Eager ops count while `function` runs, and in a backward pass."""
        if not self.works:
            yield
            return
        try:
            with contextlib.ExitStack() as self._patches:
                self._patches.enter_context(counting.LOG_GRAPH_BREAK.wrap(self._log_break))
                if eager_ops:
                    self._mode = self._patches.enter_context(counting.observer(self._eager_op))
                    self._patches.enter_context(self._beside_ops())
                yield
        finally:
            self._patches = self._mode = None
            self._locator.forget()

    def _beside_ops(self) -> private.Patch:
        """Patch the launches and waits that are no ops, which no dispatch mode sees."""
        return private.together(
            dynamo.COMPILE_FRAME.wrap(self._unobserved),
            simulating.JIT_FUNCTION["run"].wrap_uncompiled(self._hand_written),
            autotuning.RUN_TRITON_AUTOTUNER.wrap_uncompiled(self._hand_written),
            gpu_facts.SYNCHRONIZE.wrap_uncompiled(self._synchronize),
            counting.TENSOR_TEXT.wrap_uncompiled(self._printed),
        )

    def function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._in_function = True
            try:
                return fn(*args, **kwargs)
            finally:
                self._in_function = False

        return counted if self._patches else fn

    def keep(self, results: object) -> None:
        """These tensors are alive when the call ends."""
        if self.works:
            with self._guarded():
                self._kept += filter(None, map(self._storage, eager.tensors(results)))

    def paused(self) -> private.Patch:
        """For compiling a graph and for running it, whose ops are counted from its schedule."""
        return counting.without(self._mode) if self._mode else contextlib.nullcontext()

    def note_compile(self) -> None:
        """Call it for each graph that Dynamo hands over, in any call."""
        if self.works:
            with self._guarded():
                self._dynamo.note_compile()

    def follow(self, compiled: Any, graph: LoweredGraph, trace: object) -> None:
        """Note each run of a graph that was just lowered. `trace` is shared with its backward."""
        if self._patches and graph.scheduled and hasattr(compiled, counting.GRAPH_CALL):
            run = getattr(compiled, counting.GRAPH_CALL)
            setattr(compiled, counting.GRAPH_CALL, functools.partial(self._run, run, graph, trace))
            self._patches.callback(setattr, compiled, counting.GRAPH_CALL, run)

    def _run(
        self, run: Callable[..., Any], graph: LoweredGraph, trace: object, args: list[Any]
    ) -> Any:
        outputs: list[Storage | None] = []
        with self.paused():
            with self._guarded():
                sizes = tuple(each if isinstance(each, int) else None for each in args)
                caller, inputs = self._caller(trace, graph), list(map(self._storage, args))
                self._note(GraphRun(graph, sizes, op_calls.tf32(), caller, inputs, outputs))
            results = run(args)
            with self._guarded():
                outputs += map(self._storage, results)
        return results

    def _caller(self, trace: object, graph: LoweredGraph) -> SourceLocation:
        """A trace's backward graphs run in the reverse order of its forward ones."""
        callers = self._callers[trace]
        if graph.phase == "forward":
            callers.append(self._locator.here())
            return callers[-1]
        return callers.pop() if callers else SourceLocation()

    def _eager_op(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        with self._guarded():
            node = counting.AUTOGRAD_NODE.get()()
            if (self._in_function or node) and not counting.COMPILE_CONTEXT.get()():
                arguments = eager.named_arguments(op, args, kwargs)
                self._note(self._eager_ops.counted(op, arguments, result, node))

    def _hand_written(self, real: Callable[..., Any], kernel: Any, *args: Any, **kw: Any) -> Any:
        """The trials of a Triton kernel's autotuner do not count."""
        with self._guarded():
            if self._is_users_call and not kw.get("warmup"):
                node = counting.AUTOGRAD_NODE.get()()
                self._note(self._eager_ops.hand_written(kernel, (args, kw), node))
        with self.paused():
            return real(kernel, *args, **kw)

    def _synchronize(self, real: Callable[[], None]) -> None:
        with self._guarded():
            if self._is_users_call:
                self._wait(op_calls.SYNCHRONIZE)
        real()

    def _printed(self, real: Callable[..., str], tensor: torch.Tensor, **options: Any) -> str:
        with self._guarded():
            if self._is_users_call and self._on_gpu(tensor):
                self._wait("printing a tensor")
        return real(tensor, **options)

    def _wait(self, reason: str) -> None:
        location = self._locator.here()
        self._note(EagerOp((), [Stall(reason, location.source, location.module)]))

    @property
    def _is_users_call(self) -> bool:
        """The compiler's own calls come while counting is paused."""
        is_running = self._in_function or counting.AUTOGRAD_NODE.get()()
        return bool(is_running) and counting.is_active(self._mode)

    def _note(self, event: GraphRun | EagerOp | None) -> None:
        if event is not None and self._events is not None:
            self._events.append(event)

    def _log_break(self, real: Callable[..., None], tracer: Any, *args: Any, **kw: Any) -> None:
        """Dynamo keeps no list of its breaks, so the method by which it logs them is patched.

        If torch stops calling it, the tests that plant a break fail.
        """
        with self._guarded():
            self._dynamo.note_break(tracer, kw["exc"] if "exc" in kw else args[-1])
        real(tracer, *args, **kw)

    def _unobserved(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Dynamo compiles a frame as it would with nobody counting."""
        with self.paused():
            return real(*args, **kwargs)

    def _on_gpu(self, tensor: torch.Tensor) -> bool:
        if eager.is_fake(tensor):
            return False
        if self._simulation:
            return self._simulation.ops.memory.is_on_gpu(tensor)
        return tensor.device.type in ("meta", "cuda")

    def _storage(self, value: object) -> Storage | None:
        is_counted = isinstance(value, torch.Tensor) and self._on_gpu(value)
        return storage_of(value) if is_counted else None  # type: ignore[arg-type]

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = self._error or error
