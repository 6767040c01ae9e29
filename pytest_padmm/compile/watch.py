"""Observe every `torch.compile` of a block, whoever makes it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from .._torch import compiling, eager
from ..cost.trace.meter import Meter
from ..matmuls.records import Graph
from ..simulate.simulation import Simulation
from ..timing.lock import GpuLock
from . import benchmarking
from .compiler import Compiler
from .targets import Target


class Watched(NamedTuple):
    graphs: Callable[[], list[Graph]]  # those so far
    meter: Meter


@contextlib.contextmanager
def watching(target: Target, lock: GpuLock) -> Iterator[Watched]:
    """Graphs for another device are left alone. Ops that run eagerly are not counted.

    Dynamo forgets its code before and after, since a function that it knows makes no decisions.
    The patch is on the backend that `torch.compile` makes for Inductor. If torch goes around it,
    nothing is watched, and a run that watched nothing fails.
    """
    compilers: list[Compiler] = []
    # The tests were written for the machine that they run on, so only traced code finds a GPU.
    simulation = Simulation(target.simulated_gpu, to_users=False) if target.simulated_gpu else None
    meter = Meter(target.has_cost, simulation)

    def compile_graph(
        real: Callable[..., Any], backend: Any, gm: Any, inputs: Any, **kw: Any
    ) -> Any:
        devices = {tensor.device.type for tensor in eager.tensors(inputs)}
        if not simulation and target.device.type not in devices:
            return real(backend, gm, inputs, **kw)
        theirs = compiling.FALLBACK_RANDOM.get()
        config = {"fallback_random": theirs, **backend.config, **(kw.get("config_patches") or {})}
        compilers.append(
            Compiler(None, target, config, lambda site: None, lock, {}, None, simulation, meter)
        )
        return compilers[-1].compile_graph(gm, inputs)

    torch.compiler.reset()
    try:
        with (
            compiling.CALL_BACKEND.wrap(compile_graph),
            benchmarking.steadied(lock),
            simulation.running() if simulation else contextlib.nullcontext(),
            meter.recording(eager_ops=False),
        ):
            yield Watched(lambda: [graph for each in compilers for graph in each.graphs], meter)
    finally:
        torch.compiler.reset()
        for compiler in compilers:
            compiler.close()
