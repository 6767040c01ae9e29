"""Observe every `torch.compile` of a block, whoever makes it, with its own mode and options."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from .._torch import compiling, dynamo, eager
from ..cost.counts import CountedStep
from ..cost.trace.meter import Meter
from ..cost.trace.warm_up import WarmUp
from ..matmuls.records import Graph
from ..simulate.simulation import Simulation
from ..timing.lock import GpuLock
from . import benchmarking
from .compiler import Compiler
from .dynamo import trace_log_uncaptured
from .targets import Target


class Watched(NamedTuple):
    graphs: Callable[[], list[Graph]]  # those so far
    meter: Meter

    def counted(self) -> CountedStep:
        """Count everything that was recorded as a single call."""
        calls, stalls = WarmUp(), self.meter.dynamo.stalls()
        calls.add(self.meter.count(self.meter.actions, ()), has_compiled=False)
        return calls.counted(stalls, stalls, self.meter.locator.met_recurrent_layer)


@contextlib.contextmanager
def watching(target: Target, lock: GpuLock) -> Iterator[Watched]:
    """Record the graphs of a test that uses none of the fixtures, and none of its eager ops."""
    # Such a test was written for the machine that it runs on, so only traced code finds a GPU.
    simulation = Simulation(target.simulated_gpu, to_users=False) if target.simulated_gpu else None
    with observing(target, lock, simulation) as watched, watched.meter.recording(eager_ops=False):
        yield watched


@contextlib.contextmanager
def observing(target: Target, lock: GpuLock, simulation: Simulation | None) -> Iterator[Watched]:
    """Patch the backend that `torch.compile` makes for Inductor, for graphs on the target.

    Dynamo forgets its code before and after, since a function that it knows makes no decisions. If
    torch goes around the patch, nothing is observed, and a run that observed nothing fails.
    """
    compilers: list[Compiler] = []
    meter = Meter(target.has_cost, simulation)

    def compile_graph(
        real: Callable[..., Any], backend: Any, gm: Any, inputs: Any, **kw: Any
    ) -> Any:
        devices = {tensor.device.type for tensor in eager.tensors(inputs)}
        if devices and not simulation and target.device.type not in devices:
            return real(backend, gm, inputs, **kw)
        theirs = compiling.FALLBACK_RANDOM.get()
        config = {"fallback_random": theirs, **backend.config, **(kw.get("config_patches") or {})}
        compilers.append(
            Compiler(None, target, config, lambda site: None, lock, {}, None, simulation, meter)
        )
        return compilers[-1].compile_graph(gm, inputs)

    def compile_frame(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with trace_log_uncaptured():
            return real(*args, **kwargs)

    torch.compiler.reset()
    try:
        with (
            compiling.CALL_BACKEND.wrap(compile_graph),
            dynamo.COMPILE_FRAME.wrap(compile_frame),
            benchmarking.steadied(lock),
            simulation.running() if simulation else contextlib.nullcontext(),
            meter.watching_dynamo(),
        ):
            yield Watched(lambda: [graph for each in compilers for graph in each.graphs], meter)
    finally:
        torch.compiler.reset()
        for compiler in compilers:
            compiler.close()
