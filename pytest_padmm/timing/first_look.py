"""Time one call roughly, to set a measurement's pace and to read its peak memory."""

import time
from dataclasses import dataclass

import torch

from .. import garbage_collector
from .l2_flush import Workload


@dataclass(frozen=True)
class FirstLook:
    launch_s: float  # until it returns
    total_s: float  # until the device is idle
    peak_bytes: int


def first_look(call: Workload, device: torch.device) -> FirstLook:
    # The native allocator's allocated bytes also depend on which blocks were cached.
    # cudaMallocAsync counts no requests, and caches no blocks in torch.
    native = torch.cuda.get_allocator_backend() == "native"
    counter = "requested_bytes" if native else "allocated_bytes"

    def requested(which: str) -> int:
        return int(torch.cuda.memory_stats_as_nested_dict(device)[counter]["all"][which])

    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    with garbage_collector.paused():
        before, start = requested("current"), time.perf_counter()
        call()
        launched = time.perf_counter()
        torch.cuda.synchronize(device)
        return FirstLook(launched - start, time.perf_counter() - start, requested("peak") - before)
