"""Look up the rates that price a target's kernels."""

from pathlib import Path

import torch

from ..cost.price.rates import Rates, rates_for
from ..rules.gpus import GPUS, Gpu, known_gpu
from .targets import Target


def rates_on(target: Target, baselines: Path | None) -> Rates:
    """Return the rates of the target's GPU. A target that is no GPU gets the H100's."""
    return rates_for(_described(target), baselines)


def _described(target: Target) -> Gpu:
    if not target.is_real_gpu:
        return target.simulated_gpu or GPUS["sm_90"]
    gpu = torch.cuda.get_device_properties(target.device)
    return known_gpu(gpu.name) or Gpu(
        gpu.name,
        (gpu.major, gpu.minor),
        gpu.multi_processor_count,
        gpu.clock_rate // 1000,
        gpu.memory_clock_rate // 1000,
        gpu.memory_bus_width,
        gpu.total_memory,
        gpu.L2_cache_size,
    )
