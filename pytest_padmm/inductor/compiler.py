"""Compile one function with the real Inductor, and record each graph that it lowers."""

import contextlib
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch.fx import GraphModule

from ..checks.exactness import full_precision_sums
from ..timing.lock import GpuLock, Use
from . import caches, private
from .decisions import Decisions, StandIn
from .dynamo import Traced
from .lowering import Lowering
from .records import Graph, Phase
from .settings import Settings
from .sites import Sites, user_line
from .targets import Target

_COMPILE_FX = "torch._inductor.compile_fx"


class Compiler:
    """Torch is patched only while a graph compiles, so calls cost what they would elsewhere."""

    def __init__(
        self,
        fn: Callable[..., Any],
        target: Target,
        config: Mapping[str, Any],
        stand_in: StandIn,
        lock: GpuLock,
        compile_options: Mapping[str, Any],
    ) -> None:
        options = dict(compile_options)
        if "backend" in options:
            raise ValueError("the backend is always Inductor: drop backend=")
        # Eager's random numbers, so that results can be compared.
        asked = {"fallback_random": True, **target.config}
        asked |= {**(options.pop("options", None) or {}), **config}
        self.settings = Settings(asked, options.pop("mode", None), options.get("dynamic"))
        self.graphs: list[Graph] = []
        self._full_precision = False
        self._target, self._lock = target, lock
        caller = user_line([(f.f_code.co_filename, n) for f, n in traceback.walk_stack(None)][::-1])
        self._sites = Sites(caller or "?")
        self._decisions = Decisions(stand_in, target.can_time, lock)
        self._traced = Traced(fn, self._compile, **options)
        self._folder = tempfile.TemporaryDirectory(prefix="padmm-")

    @property
    def call(self) -> Callable[..., Any]:
        return self._traced.call

    @contextlib.contextmanager
    def active(self, full_precision: bool = False) -> Iterator[None]:
        """The block in which to use `call`, and to run the backward pass of its result."""
        self._full_precision = full_precision
        with self._traced.active():
            yield

    @contextlib.contextmanager
    def timing_alone(self) -> Iterator[None]:
        """Give Inductor's autotuning, at compile time or in a first call, the GPU to itself."""

        def alone(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with self._lock.holding(Use.ALONE):
                return real(*args, **kwargs)

        with private.wrap("torch._inductor.runtime.benchmarking:benchmarker.benchmark_gpu", alone):
            yield

    def close(self) -> None:
        self._traced.close()
        self._folder.cleanup()

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        with (
            self._lock.holding(Use.NONE),
            caches.isolated(Path(self._folder.name)),
            self._target.compiling(),
            self._sites.tagging(),
            self._decisions.watching(),
        ):
            yield

    def _compile(self, gm: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        with self._compiling():
            compiled = private.find(f"{_COMPILE_FX}:compile_fx")(
                gm, inputs, inner_compile=self._lower, config_patches=self.settings.patches()
            )

        def call(*args: Any) -> Any:
            if not self._full_precision:
                return compiled(*args)
            with full_precision_sums():  # set in here, where Dynamo's guards cannot see it
                return compiled(*args)

        return call

    def _lower(self, gm: GraphModule, inputs: list[Any], **options: Any) -> Any:
        """A backward graph gets here on its first use, after `_compile` has returned."""
        phase: Phase = "backward" if options.get("is_backward") else "forward"
        lowering = Lowering(phase)
        with (
            self._lock.holding(Use.NONE),
            caches.isolated(Path(self._folder.name)),
            lowering.watching(),
        ):
            products = self._sites.read(gm, phase)
            computes = any(node.op.startswith("call") for node in gm.graph.nodes)
            compiled = private.find(f"{_COMPILE_FX}:compile_fx_inner")(gm, inputs, **options)
        if computes and lowering.code is None:
            raise private.changed(
                "torch._inductor.graph.GraphLowering.codegen is not called in this process "
                "(is TORCHINDUCTOR_FX_COMPILE_MODE set?)"
            )
        self.graphs.append(Graph(phase, products, lowering.padded_buffers, lowering.code or ""))
        return compiled
