"""A timer that knows about torch's profiler and about Inductor's own timings."""

import torch

from .inductor import dispatch, trials
from .timing.lock import GpuLock
from .timing.timer import Timer


def timer(device: torch.device | str = "cuda", lock: GpuLock | None = None) -> Timer:
    held = lock or GpuLock()
    return Timer(
        torch.device(device), held, dispatch.profiler_is_busy, lambda: trials.steadied(held)
    )
