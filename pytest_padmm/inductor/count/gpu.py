"""The GPU whose rates price a target's counts."""

from collections.abc import Callable
from pathlib import Path

import torch

from ...cost.rates import Rates, rates_for
from ...rules.gpus import Gpu
from ..targets import Target


def rates_on(target: Target, own: Callable[[str], Path | None]) -> Rates:
    """`own` tells from a GPU's name where its calibration would be."""
    gpu = _described(target)
    return rates_for(gpu, own(gpu.name))


def _described(target: Target) -> Gpu:
    if target.simulated_gpu:
        return target.simulated_gpu
    gpu = torch.cuda.get_device_properties(target.device)
    return Gpu(
        gpu.name,
        (gpu.major, gpu.minor),
        gpu.multi_processor_count,
        gpu.clock_rate // 1000,
        gpu.memory_clock_rate // 1000,
        gpu.memory_bus_width,
        gpu.total_memory,
        gpu.L2_cache_size,
        shared_bytes=0,  # no rate depends on it
    )
