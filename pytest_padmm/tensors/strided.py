"""Build one strided tensor, or refuse the request."""

import psutil
import torch

from . import fills, guards
from .layouts import Geometry


def check_kind(dtype: torch.dtype, values: str) -> None:
    supported = fills.FLOAT_DTYPES + fills.INTEGER_DTYPES
    if dtype not in supported:
        raise ValueError(
            f"dtype {dtype!r} is not supported; choose from {', '.join(map(str, supported))}"
        )
    if values not in fills.FILLS:
        raise ValueError(f"unknown values {values!r}; choose from {', '.join(fills.FILLS)}")


def build(
    geometry: Geometry,
    dtype: torch.dtype,
    device: torch.device,
    values: str,
    seed: int,
    may_overlap: bool,
) -> torch.Tensor:
    needed = guards.block_bytes(geometry, dtype) + fills.working_bytes(geometry.numel, dtype)
    if needed > (free := free_bytes(device)):
        raise ValueError(
            f"size {geometry.size} with strides {geometry.stride} needs {needed / 2**30:,.1f} GiB "
            f"of memory to fill, and {device} has {free / 2**30:,.1f} GiB free"
        )
    if not may_overlap and guards.overlaps(geometry):
        raise ValueError(
            f"size {geometry.size} with strides {geometry.stride} makes elements overlap; "
            "pass layout='broadcast' as well if that is intended"
        )
    tensor = guards.allocate(geometry, dtype, device)
    guards.copy_into(tensor, fills.draw(geometry.size, dtype, device, values, seed))
    return tensor


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
