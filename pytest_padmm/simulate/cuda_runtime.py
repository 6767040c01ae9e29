"""Stand-ins for streams, events, generators and CUDA graphs, and for queries of memory."""

import collections
import contextlib
import itertools
import time
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from .._torch import cuda_runtime, gpu_facts, private
from ..rules.gpus import Gpu
from .cuda_graphs import SimulatedCudaGraph
from .properties import CUDA
from .stand_in_class import stand_in_class

_CpuGenerator = torch.Generator
_stream_ids = itertools.count(1)
_SENSORS = ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate")
_PROFILER_CALLS = types.SimpleNamespace(cudaProfilerStart=lambda: 0, cudaProfilerStop=lambda: 0)


class SimulatedEvent:
    """An event that completes at once. Its time is the simulation's, and says nothing of a GPU."""

    device = CUDA

    def __init__(self, *args: Any, **options: Any) -> None:
        self._recorded_s = 0.0

    def record(self, stream: Any = None) -> None:
        self._recorded_s = time.perf_counter()

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "SimulatedEvent") -> float:
        return 1000 * (end._recorded_s - self._recorded_s)


class SimulatedStream:
    """A stream whose work is done as soon as it is launched. The timeline gives it its time."""

    device, device_index, device_type = CUDA, 0, 1

    def __init__(
        self, device: Any = None, priority: int = 0, stream_id: int | None = None, **options: Any
    ) -> None:
        self.priority = priority
        self.stream_id = self.cuda_stream = next(_stream_ids) if stream_id is None else stream_id
        self._entered = contextlib.ExitStack()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SimulatedStream) and self.stream_id == other.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def __enter__(self) -> "SimulatedStream":
        self._entered.enter_context(torch.cuda.stream(self))  # type: ignore[arg-type]
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.close()

    def record_event(self, event: SimulatedEvent | None = None) -> SimulatedEvent:
        event = event or SimulatedEvent()
        event.record(self)
        return event

    def wait_event(self, event: SimulatedEvent) -> None:
        event.wait(self)

    def wait_stream(self, stream: "SimulatedStream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True


class _GpuGenerator(_CpuGenerator):
    """A CPU generator that reports the GPU, since the values that exist are drawn on the CPU."""

    device = CUDA

    def clone_state(self) -> "_GpuGenerator":
        """Return a copy, as activation checkpointing takes for each random op that it repeats."""
        clone = _GpuGenerator()
        clone.set_state(self.get_state())
        return clone


def _philox_state(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Return a seed and an offset, as a GPU's generator has, and as `DTensor` takes apart."""
    return torch.zeros(16, dtype=torch.uint8, device="cpu")


def _make_generator(device: Any = "cpu") -> torch.Generator:
    return _GpuGenerator() if torch.device(device).type == "cuda" else _CpuGenerator(device)


class CudaRuntime:
    """The state that the driver would keep: the current stream and the default generator."""

    def __init__(self, gpu: Gpu, local_gpus: int) -> None:
        self._gpu, self._local_gpus = gpu, local_gpus
        self.current_stream = 0

    def patches(self) -> private.Patch:
        """Patch each call of the driver that a program may make. Any other finds no driver."""
        generator, memory = _GpuGenerator(), self._gpu.memory_bytes
        public = {
            "Stream": SimulatedStream,
            "Event": SimulatedEvent,
            "CUDAGraph": SimulatedCudaGraph,
            "graph": _capture,
            "cudart": lambda: _PROFILER_CALLS,
            "graph_pool_handle": lambda: (0, next(_stream_ids)),
            "default_generators": (generator,) * self._local_gpus,
            "mem_get_info": lambda device=None: (memory, memory),
            "memory_summary": lambda *args, **kwargs: "",
            "memory_stats": lambda device=None: collections.defaultdict(int),
            "empty_cache": lambda: None,
            "initial_seed": generator.initial_seed,
            **dict.fromkeys(_SENSORS, lambda device=None: 0),
        }
        streams, accelerator = cuda_runtime.STREAMS, cuda_runtime.ACCELERATOR_STREAMS
        bindings = {
            **dict.fromkeys(cuda_runtime.ANSWER_ZERO, lambda *args, **kwargs: 0),
            streams["cuda_getCurrentStream"]: lambda device: (self.current_stream, 0, 1),
            streams["cuda_getDefaultStream"]: lambda device: (0, 0, 1),
            streams["cuda_setStream"]: self._set_stream,
            accelerator["accelerator_getStream"]: lambda device: torch.cuda.current_stream(),
            accelerator["accelerator_setStream"]: lambda stream: torch.cuda.set_stream(stream),
            cuda_runtime.SYNCHRONIZE_ACCELERATOR: lambda device: torch.cuda.synchronize(),
            cuda_runtime.DEFAULT_GENERATOR: lambda device: generator,
            gpu_facts.RANDOM_STATE["get_rng_state"]: _philox_state,
            gpu_facts.RANDOM_STATE["set_rng_state"]: lambda *_, **__: None,
        }
        elsewhere = [
            (torch, "Generator", stand_in_class(_CpuGenerator, _make_generator)),
            (torch, "Stream", stand_in_class(torch.Stream, SimulatedStream)),
            (torch.cuda.random, "get_rng_state", _philox_state),
            (torch.accelerator, "get_memory_info", public["mem_get_info"]),
            (torch.cuda.profiler, "start", lambda: None),
            (torch.cuda.profiler, "stop", lambda: None),
            (torch.Tensor, "record_stream", lambda tensor, stream: None),
        ]
        return private.together(
            *(mock.patch.object(torch.cuda, name, value) for name, value in public.items()),
            *(mock.patch.object(owner, name, value) for owner, name, value in elsewhere),
            *(name.replace(value) for name, value in bindings.items()),
            self._counting_local_gpus(),
        )

    @contextlib.contextmanager
    def _counting_local_gpus(self) -> Iterator[None]:
        """Tell whoever is told of a GPU of all those in the node. Each is the simulated one."""
        with gpu_facts.DEVICE_COUNT.wrap(lambda real: min(real(), 1) * self._local_gpus):
            yield

    def _set_stream(self, stream_id: int, **device: int) -> None:
        self.current_stream = stream_id


@contextlib.contextmanager
def _capture(cuda_graph: SimulatedCudaGraph, pool: Any = None, stream: Any = None, **_: Any) -> Any:
    """Stand in for `torch.cuda.graph`."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream or torch.cuda.Stream()):
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()
