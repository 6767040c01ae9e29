"""The facts about a machine that its baselines are filed under."""

import functools
import importlib.metadata
import re

import torch

from ...compile.targets import Target
from ...gate.schema.baselines import Versions
from ...rules.gpus import gpu_folder
from ...timing.nvml import driver_version


def folder(target: Target) -> str:
    """Name the baseline folder. Each GPU model has its own, since their latencies differ."""
    if target.name != "cuda":
        return target.name
    name = torch.cuda.get_device_name(target.device)
    if torch.version.hip and not re.search(r"\d", name):  # many are just "AMD Radeon Graphics"
        gpu = torch.cuda.get_device_properties(target.device)
        name += f" {gpu.gcnArchName.partition(':')[0]} {gpu.multi_processor_count}"
    return gpu_folder(name)


@functools.cache
def versions(on_gpu: bool) -> Versions:
    triton = next(iter(importlib.metadata.distributions(name="triton")), None)
    return Versions(
        torch=str(torch.__version__),
        triton=triton.version if triton else None,
        cuda=torch.version.cuda or torch.version.hip,
        driver=driver_version() if on_gpu and torch.version.cuda else None,
        cudnn=_cudnn_version(),
    )


def _cudnn_version() -> int | None:
    try:
        version: int | None = torch.backends.cudnn.version()
    except RuntimeError:  # the library does not fit this torch
        return None
    return version
