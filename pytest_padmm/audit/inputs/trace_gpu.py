"""Describe the GPU that a profiler trace ran on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ...rules.gpus import BY_NAME, Gpu, known_gpu

_AMD_WARP = 64


def of(device: Mapping[str, Any]) -> Gpu:
    """Look up an entry of `deviceProperties`. An unknown GPU gets the clocks of the nearest one."""
    unnamed = "an unnamed AMD GPU" if device.get("warpSize") == _AMD_WARP else "an unnamed GPU"
    name = "".join(filter(str.isprintable, str(device.get("name") or "")))[:80].strip() or unnamed
    if known := known_gpu(name):
        return known
    major, minor, sms = (_count(device, key) for key in ("computeMajor", "computeMinor", "numSms"))
    if not major:
        named = (gpu for short, gpu in BY_NAME.items() if short in name.lower())
        return dataclasses.replace(next(named, BY_NAME["h100"]), name=name)
    nearest = min(
        BY_NAME.values(),
        key=lambda gpu: (abs(gpu.capability[0] - major), abs(gpu.capability[1] - minor)),
    )
    return dataclasses.replace(
        nearest, name=name, capability=(major, minor), sms=sms or nearest.sms, tflops=None
    )


def _count(device: Mapping[str, Any], key: str) -> int:
    value = device.get(key)
    return value if type(value) is int and 0 <= value < 1 << 16 else 0
