"""A timer that knows about torch's profiler and about Inductor's own timings."""

import torch

from .._torch import eager
from ..timing.lock import GpuLock
from ..timing.timer import Timer
from . import benchmarking


def timer(device: torch.device | str = "cuda", lock: GpuLock | None = None) -> Timer:
    held = lock or GpuLock()
    return Timer(
        torch.device(device), held, eager.profiler_is_busy, lambda: benchmarking.steadied(held)
    )
