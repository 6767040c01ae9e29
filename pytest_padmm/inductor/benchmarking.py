"""Inductor's own timings: what they run, and how to get a steady reading of them."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from .._torch import private
from ..rules import policy
from ..timing.lock import GpuLock, Use
from .capture.sites import PAD_MM

_LAUNCHES = 9
_WAIT_CYCLES = 8_000_000  # about 4 ms
_BENCHMARK = "torch._inductor.runtime.benchmarking:benchmarker.benchmark_gpu"
_TUNER = "torch._inductor.runtime.triton_heuristics:CachingAutotuner"
_TRITON_BENCHMARK = "triton.testing:do_bench"


def sharing(lock: GpuLock) -> private.Patch:
    """Use the GPU beside whoever else has the lock."""
    turns = [taking_turns(lock), lock.covering_children()] if lock.is_shared else []
    return private.together(lock.holding(Use.SHARED), *turns)


def taking_turns(lock: GpuLock) -> private.Patch:
    """Let go of the GPU while anything compiles, and take it alone for anyone's timings."""

    def holding(use: Use) -> Callable[..., Any]:
        def held(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with lock.holding(use):
                return real(*args, **kwargs)

        return held

    uses = {
        "torch._dynamo.convert_frame:_compile": Use.NONE,
        "torch._inductor.compile_fx:_compile_fx_inner": Use.NONE,  # for a backward graph
        f"{PAD_MM}:should_pad": Use.SHARED,
        _BENCHMARK: Use.ALONE,
    }
    if private.exists(_TRITON_BENCHMARK):
        uses[_TRITON_BENCHMARK] = Use.ALONE
    return private.together(*(private.wrap(name, holding(use)) for name, use in uses.items()))


def steadied(lock: GpuLock) -> private.Patch:
    """Give each of Inductor's timings the GPU to itself, and make it repeatable."""

    def alone(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with lock.holding(Use.ALONE):
            return _median(lambda: real(*args, **kwargs))

    def kernel(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Inductor may park an argument that the kernel overwrites on the host. It then times the
        # way back as well, whose noise hides what the launch configs differ by.
        on_the_gpu = private.replace(f"{_TUNER}.copy_args_to_cpu_if_needed", lambda *_, **__: {})
        with lock.holding(Use.ALONE), private.replace(_BENCHMARK, _queued), on_the_gpu:
            return real(*args, **kwargs)

    selector = "torch._inductor.select_algorithm:AlgorithmSelectorCache.benchmark_choice"
    return private.together(
        private.wrap(_BENCHMARK, alone),
        private.wrap(f"{_TUNER}.bench", kernel),
        private.wrap(selector, kernel, static=True),
    )


def _median(time_once: Callable[[], Any]) -> Any:
    """The median of several of Inductor's readings.

    For small kernels it mostly times the host's launches, and about one reading in a hundred
    is several times off, which would turn a padding decision that is otherwise clear.
    """
    readings = [time_once()]
    if not isinstance(readings[0], float):
        return readings[0]
    readings += (time_once() for _ in range(2))
    if max(readings) > policy.TIMING_NOISE * min(readings):
        readings += (time_once() for _ in range(4))
    return statistics.median(readings)


def _queued(launch: Callable[[], Any], *args: Any, **kwargs: Any) -> float:
    """A kernel's time in ms, with the launches queued up behind a kernel that waits.

    Inductor's timer adds the host's launch time, so on a busy host it picks a pad kernel
    that is a third slower about one time in ten, and the latency would not repeat.
    """
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    flush = torch.empty(cache_bytes, dtype=torch.uint8, device="cuda")
    spans = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(_LAUNCHES)]
    launch()
    private.find("torch.cuda:_sleep")(_WAIT_CYCLES)
    for start, end in spans:
        flush.zero_()
        start.record()
        launch()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in spans))
