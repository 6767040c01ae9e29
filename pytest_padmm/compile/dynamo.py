"""Give one compiled function a Dynamo state of its own."""

import collections
import contextlib
import logging
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import compiling, dynamo, private
from ..errors import CannotTell, CompileError, RecompileLimitError, TorchChangedError
from ..production.plans.backend import Pinned

# Dynamo counts the compiles of all runs that share a frame, and then falls back to eager
# without an error. Its limits are lifted, and each run counts its own compiles instead.
_SETTINGS = {
    "recompile_limit": 1 << 30,
    "accumulated_recompile_limit": 1 << 30,
    "suppress_errors": False,
    "caching_precompile": False,
}
_Compile = Callable[[torch.fx.GraphModule, list[Any]], Callable[..., Any]]


def is_whole_function(gm: Any) -> bool:
    """Return whether the graph being compiled covers all of its `Traced` function."""
    frame = dynamo.CURRENT_FRAME.get()()
    return frame.f_code.co_filename == __file__ and not gm.compile_subgraph_reason.graph_break


class _OwnBackend:
    """A backend for one run alone, since Dynamo keys its cache entries by backend."""

    def __init__(self, compile_graph: _Compile) -> None:
        self.compile_graph: _Compile | None = compile_graph
        self._limit = dynamo.RECOMPILE_LIMIT.get()
        self._compiles: dict[int, set[int]] = collections.defaultdict(set)

    def __call__(self, gm: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        assert self.compile_graph is not None
        current = dynamo.CURRENT_COMPILE_ID.get()()
        compiles = self._compiles[current.frame_id]
        compiles.add(current.frame_compile_id)
        if len(compiles) > self._limit:
            raise RecompileLimitError(
                f"the run reached torch's recompile limit of {self._limit}; "
                "TORCH_LOGS=recompiles shows what changes between its calls"
            )
        return self.compile_graph(gm, inputs)


class _OwnSkips:
    """The frames that Dynamo gave up on in one run.

    It marks their code for good, and models share code such as transformers' decorators, so one
    model would change the next one's graphs. The patch notes each mark, which then holds only while
    this run is active. If torch marks code by another route, the isolation tests fail.
    """

    def __init__(self) -> None:
        self._marks: dict[int, tuple[types.CodeType, Any]] = {}
        self._mark, self._unmarked = dynamo.SET_STRATEGY.get(), dynamo.default_strategy()
        for seen in list(dynamo.CODES_SEEN.get()):
            if code := seen():
                self._mark(code, self._unmarked)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        for code, strategy in self._marks.values():
            self._mark(code, strategy)
        try:
            with dynamo.CONVERT_FRAME.wrap(self._convert):
                yield
        finally:
            for code, _ in self._marks.values():
                self._mark(code, self._unmarked)

    def _convert(
        self, real: Callable[..., Any], converter: Any, frame: Any, *args: Any, **kwargs: Any
    ) -> Any:
        result = real(converter, frame, *args, **kwargs)
        if result.apply_to_code and result.guarded_code is None:
            self._marks[id(frame.f_code)] = (frame.f_code, result.frame_exec_strategy)
        return result


class _InnerCompiles:
    """The function's own `torch.compile` calls, such as of its blocks or its optimizer.

    Dynamo inlines those into a graph, but from eager code they would reach an Inductor that nobody
    observes. The patch gives them the run's callback, and with it the run's backend. If torch sets
    callbacks by another route, the test of a regional compile fails.
    """

    def __init__(self, backend: _OwnBackend) -> None:
        self._backend, self._callback = backend, None
        self._backend_of, self._inductor = dynamo.BACKEND_OF.get(), compiling.BACKEND.get()

    def adopted(self) -> private.Patch:
        return dynamo.CHOOSE_CALLBACK.wrap(self._choose)

    def _choose(self, real: Callable[[Any], Any], callback: Any) -> Any:
        if callback:
            wrapper = self._backend_of(callback)
            backend = getattr(wrapper, "compiler_fn", wrapper)
            if backend is self._backend:
                self._callback = callback
            elif isinstance(backend, (self._inductor, Pinned)):
                callback = self._callback or callback
        return real(callback)


class Traced:
    """`torch.compile` of a function, unaffected by other compiles and invisible to them."""

    def __init__(self, fn: Callable[..., Any], compile_graph: _Compile, **options: Any) -> None:
        if dynamo.is_compiled(fn):
            raise ValueError("the function is compiled already: pass the original")
        for key in _SETTINGS:
            dynamo.DYNAMO_SETTINGS[key].get()
        self._backend = _OwnBackend(compile_graph)
        self._settings = dynamo.PATCH_DYNAMO_CONFIG.get()
        self._sizes_seen = collections.defaultdict[Any, Any](dynamo.SIZES_OF_ONE_FRAME.get())
        self._skips, self._inner = _OwnSkips(), _InnerCompiles(self._backend)
        self.call = torch.compile(_own_frame(fn), backend=self._backend, **options)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Return the block in which `call`, and the backward pass of its result, may compile.

        Dynamo's record of which sizes vary is patched to this run's own, or an earlier test's
        sizes would make this one's dynamic. If torch keeps it elsewhere, the isolation tests fail.
        """
        if self._backend.compile_graph is None:
            raise RuntimeError("this run ended with its test")
        try:
            with (
                self._settings(_SETTINGS),
                dynamo.SIZES_SEEN.replace(self._sizes_seen),
                self._skips.applied(),
                self._inner.adopted(),
                trace_log_uncaptured(),
            ):
                yield
        except dynamo.DYNAMO_ERROR.get() as error:
            cause = getattr(error, "inner_exception", error)
            if isinstance(
                cause, (CannotTell, CompileError, RecompileLimitError, TorchChangedError)
            ):
                raise cause from None
            raise CompileError(f"compiling failed: {type(cause).__name__}: {cause}") from error

    def close(self) -> None:
        """Drop the compiled code from each frame that holds nobody else's."""
        self._backend.compile_graph = None
        entries_of = dynamo.CACHE_ENTRIES.get()
        reset = dynamo.RESET_CODE.get()
        for seen in list(dynamo.CODES_SEEN.get()):
            code = seen()
            if code and (entries := entries_of(code)) and all(map(_is_closed, entries)):
                del entries
                reset(code)


@contextlib.contextmanager
def trace_log_uncaptured() -> Iterator[None]:
    """Remove pytest's handler from torch's trace log, since any handler turns that slow log on."""
    log = logging.getLogger(dynamo.TRACE_LOG)
    captors = [each for each in log.handlers if type(each).__module__ == "_pytest.logging"]
    for handler in captors:
        log.removeHandler(handler)
    try:
        yield
    finally:
        for handler in captors:
            log.addHandler(handler)


def _is_closed(entry: Any) -> bool:
    backend = getattr(entry.backend, "compiler_fn", None)
    return isinstance(backend, _OwnBackend) and backend.compile_graph is None


def _own_frame(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function in new code and globals, which is where Dynamo keeps what it compiles."""

    def run(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    namespace = {"__name__": __name__, "__builtins__": __builtins__}
    return types.FunctionType(run.__code__.replace(), namespace, closure=run.__closure__)
