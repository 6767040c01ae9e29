"""Give Inductor's own timings the GPU to themselves, and make them repeatable."""

import contextlib
import contextvars
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._torch import autotuning, compiling, dynamo, pad_mm, private
from ..rules import policy
from ..timing.lock import GpuLock, Use

_LAUNCHES = 9
_WAIT_CYCLES = 8_000_000  # about 4 ms
_STOCK = contextvars.ContextVar("stock", default=False)


@contextlib.contextmanager
def stock(wanted: bool) -> Iterator[None]:
    """Switch `steadied` off for a block, so that Inductor times as it does in production."""
    token = _STOCK.set(wanted)
    try:
        yield
    finally:
        _STOCK.reset(token)


def sharing(lock: GpuLock) -> private.Patch:
    """Share the GPU with other processes for a block, and take it alone only for timings."""
    turns = [taking_turns(lock), lock.hidden_from_children()] if lock.is_shared else []
    return private.together(lock.holding(Use.SHARED), *turns)


def taking_turns(lock: GpuLock) -> private.Patch:
    """Let go of the GPU while anything compiles, and take it alone for anyone's timings.

    It patches the entry points of compiling and of timing, since a test may compile or autotune
    with no fixture of ours. If torch times by another route, another worker may disturb it.
    """

    def holding(use: Use) -> Callable[..., Any]:
        def held(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with lock.holding(use):
                return real(*args, **kwargs)

        return held

    uses = {
        dynamo.COMPILE_FRAME: Use.NONE,
        compiling.LOWER_GRAPH: Use.NONE,
        pad_mm.SHOULD_PAD: Use.SHARED,
        autotuning.TIME_ON_GPU: Use.ALONE,
        autotuning.TRITON_DO_BENCH: Use.ALONE,
    }
    return private.together(*(name.wrap(holding(use)) for name, use in uses.items()))


def steadied(lock: GpuLock) -> private.Patch:
    """Give each of Inductor's timings the GPU to itself, and make it repeatable.

    Inductor's timer includes the host's launch time. So a padding decision gets the median of
    several readings, and a kernel's configs and a matmul's candidates are timed with their
    launches queued. If torch times by another route, latencies vary from compile to compile.
    """
    if _STOCK.get():
        return private.together()

    def alone(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with lock.holding(Use.ALONE):
            return _median(lambda: real(*args, **kwargs))

    def kernel(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # Inductor may park an argument that the kernel overwrites on the host. It then times the
        # way back as well, whose noise hides what the launch configs differ by.
        on_the_gpu = autotuning.PARK_ON_HOST.replace(lambda *_, **__: {})
        with lock.holding(Use.ALONE), autotuning.TIME_ON_GPU.replace(_queued), on_the_gpu:
            return real(*args, **kwargs)

    return private.together(
        autotuning.TIME_ON_GPU.wrap(alone),
        autotuning.TIME_LAUNCH_CONFIG.wrap(kernel),
        autotuning.TIME_CHOICE.wrap(kernel, static=True),
    )


def _median(time_once: Callable[[], Any]) -> Any:
    """Return the median of several of Inductor's readings.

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
    """Time a kernel in ms, with its launches queued behind a kernel that waits.

    Inductor's timer adds the host's launch time, so on a busy host it picks a pad kernel
    that is a third slower about one time in ten, and the latency would not repeat.
    """
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    flush = torch.empty(cache_bytes, dtype=torch.uint8, device="cuda")
    spans = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(_LAUNCHES)]
    launch()
    autotuning.SLEEP.get()(_WAIT_CYCLES)
    for start, end in spans:
        flush.zero_()
        start.record()
        launch()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in spans))
