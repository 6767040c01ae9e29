"""The raw times of the microbenchmarks, before any fit."""

import msgspec

from .cases import Microbenchmark


class CaseReading(msgspec.Struct, omit_defaults=True):
    case: Microbenchmark
    phase: str = ""
    kernels: list[str] = []
    # For each repeat, the time of each kernel: after an L2 flush, and straight after that call.
    cold_us: list[list[float]] = []
    warm_us: list[list[float]] = []
    scratch_bytes: int = 0  # allocated while it runs, beyond its results
    launches: int = 1  # the kernels of one call
    concurrency: float = 1.0  # the sum of their times, over the time in which any of them runs
    error: str = ""


class HostReading(msgspec.Struct, omit_defaults=True):
    name: str
    work: dict[str, float]  # the units of each rate
    time_us: float
    weight: float = 1.0  # of its error in the fit


class Readings(msgspec.Struct):
    gpu: str
    torch: str
    l2_bytes: int
    sms: int
    seconds: float
    readings: list[CaseReading]
    host: list[HostReading] = []
