"""The GPUs behind the `sm_*` targets, as their drivers describe them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    sms: int
    sm_mhz: int
    memory_mhz: int
    bus_bits: int
    memory_bytes: int
    l2_bytes: int
    shared_bytes: int  # the most that one block can ask for


_A100, _H100, _B200 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA B200"
GPUS = {
    "sm_80": Gpu(_A100, (8, 0), 108, 1410, 1593, 5120, 80 << 30, 40 << 20, 166912),
    "sm_90": Gpu(_H100, (9, 0), 132, 1980, 2619, 5120, 80 << 30, 50 << 20, 232448),
    "sm_100": Gpu(_B200, (10, 0), 148, 1965, 3996, 7680, 178 << 30, 253 << 19, 232448),
}
TARGETS = ("cuda", "cpu", *GPUS)


def gpu_folder(gpu_name: str) -> str:
    """Return the folder of a GPU model's baselines, such as `nvidia-h100-80gb-hbm3`."""
    return re.sub(r"[^a-z0-9]+", "-", gpu_name.lower()).strip("-")
