"""The GPU whose rates price a target's counts."""

import torch

from ...rules.gpus import Gpu
from ..targets import Target


def described(target: Target) -> Gpu:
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
