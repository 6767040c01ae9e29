"""`Program`: a test's or a script's own code, run as written on a target, and its warm steps."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .._torch import dynamo, simulating
from ..cost.counts import CountedStep
from ..cost.trace.captures import ManualCaptures
from ..cost.trace.meter import Meter
from ..cost.trace.streams import observable_events
from ..cost.trace.totals import Action, CallTotals
from ..cost.trace.warm_up import WarmUp
from ..matmuls.records import Graph
from ..rules.cluster import ONE_GPU, Cluster
from ..simulate import live_objects
from ..simulate.process_group import FakeRanks
from ..simulate.program import ProgramSimulation
from ..timing.lock import GpuLock
from .targets import Target
from .watch import observing


class RankBatch(NamedTuple):
    """What a rank's model is given in one step."""

    size: int
    unit: str  # "tokens" or "samples"


class WarmStep(NamedTuple):
    """A step's counts, the graphs of its warm call, and what was assumed. It can be pickled."""

    counted: CountedStep
    graphs: list[Graph]
    notes: list[str]
    batch: RankBatch | None = None


class StepCalls:
    """The calls of one step, from its first to its warm one."""

    def __init__(self, meter: Meter, start: int) -> None:
        """Dynamo's stalls count from the mark `start` on, and earlier ones if their graph runs."""
        self._meter, self.warm_up = meter, WarmUp()
        self.batch: RankBatch | None = None
        self._start, self._last_mark = start, len(meter.dynamo)
        self._first_stalls = meter.dynamo.stalls(self._start)
        self._earlier: list[CallTotals] = []

    def restart(self) -> None:
        """Wait for the step to get warm again. The calls so far still count for the peak."""
        self._earlier += self.warm_up.calls
        self.warm_up = WarmUp()

    def add_call(self, actions: Sequence[Action], end: int | None = None) -> None:
        """Count a call that has just ended, or that ended at Dynamo's mark `end`."""
        meter = self._meter
        end = len(meter.dynamo) if end is None else end
        has_compiled, self._last_mark = end > self._last_mark, end
        self.warm_up.add(meter.count(actions, meter.allocations.held()), has_compiled)
        if len(self.warm_up.calls) == 1:
            self._first_stalls = meter.dynamo.stalls(self._start)

    def result(self, notes: list[str]) -> WarmStep:
        lowered = self.warm_up.calls[-1].graphs
        stalls = self._meter.dynamo.stalls(self._start, {each.compile_id for each in lowered})
        is_recurrent = self._meter.locator.met_recurrent_layer
        runs = collections.Counter(map(id, lowered))
        graphs = {id(each): _with_calls(each.record, runs[id(each)]) for each in lowered}
        every_call = copy.copy(self.warm_up)
        every_call.calls = [*self._earlier, *self.warm_up.calls]
        counted = every_call.counted(stalls, self._first_stalls, is_recurrent)
        return WarmStep(counted, list(graphs.values()), notes, self.batch)


class Program:
    def __init__(
        self, target: Target, meter: Meter, simulation: ProgramSimulation | None, gpus: int
    ) -> None:
        self.target, self.meter, self.simulation, self._gpus = target, meter, simulation, gpus

    def result(self, step: StepCalls) -> WarmStep:
        """Return a step, with notes on the values that were made up and on GPUs that it ignores."""
        guesses = self.simulation.ops.guesses if self.simulation else ()
        notes = [f"{self.target.name} took {each}" for each in dict.fromkeys(guesses)]
        kernels = step.warm_up.calls[-1].counts.kernels
        if not kernels:
            notes.append("the step runs nothing on the GPU: is its model still on the CPU?")
        elif self._gpus > 1 and all(each.kind != "collective" for each in kernels):
            notes.append(f"the step was given {self._gpus} GPUs, but it runs no collective")
        return step.result(notes)

    def on_target(self) -> contextlib.AbstractContextManager[Any]:
        """Return a block that turns an error of the simulation's making into `CannotTell`."""
        return self.simulation.running() if self.simulation else contextlib.nullcontext()

    def warm_up(self, call: Callable[[], Any]) -> tuple[Any, WarmStep]:
        """Call a function until it is warm. Return its last result, and what that call ran."""
        meter, step, output = self.meter, StepCalls(self.meter, len(self.meter.dynamo)), None
        if self.simulation:
            self.simulation.ops.memory.placeholders.clear()  # a step's meta tensors are the GPU's
            self.simulation.ops.last_read = None
        meter.take()
        meter.allocations.forget()  # what an earlier step left is no part of this one
        while not step.warm_up.is_done:
            del output  # a CUDA graph is not replayed while its last result waits for a backward
            with self.on_target(), meter.recording(), meter.in_step():
                output = call()
            step.add_call(meter.take())
        return output, self.result(step)


@contextlib.contextmanager
def running(
    target: Target, lock: GpuLock, cluster: Cluster = ONE_GPU, is_script: bool = False
) -> Iterator[Program]:
    """Give a block the target's GPU as "cuda". A script sees it from its first import on."""
    gpu, ranks = target.simulated_gpu, FakeRanks(cluster)
    simulation = ProgramSimulation(gpu, ranks, to_imports=is_script) if gpu else None
    dynamo.build_function_tables()
    with (
        ranks.patches(),
        ranks.spawning_rank_zero() if is_script or cluster.gpus > 1 else contextlib.nullcontext(),
        observing(target, lock, simulation) as watched,
        observable_events(is_simulated=simulation is not None),
        simulating.subclasses_made_under_modes(),
        ManualCaptures(watched.meter).watching(),
        live_objects.collecting_only_new_objects(),  # each call of a step ends with a collection
    ):
        if cluster.gpus > 1 and not is_script:
            torch.distributed.init_process_group("nccl")
        yield Program(target, watched.meter, simulation, cluster.gpus)


def _with_calls(graph: Graph, calls: int) -> Graph:
    matmuls = tuple(dataclasses.replace(each, calls=calls) for each in graph.matmuls)
    return dataclasses.replace(graph, matmuls=matmuls)
