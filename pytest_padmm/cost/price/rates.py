"""A GPU's rates: the shipped H100's, its own calibration, or the H100's scaled by public peaks."""

import functools
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ... import files
from ...rules.gpus import GPUS, Gpu, gpu_folder

FORMAT = 1
SHIPPED = Path(__file__).with_name("h100.json")
SHIPPED_HOST = Path(__file__).with_name("host.json")
_Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e12)]
_Microseconds = Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
# FLOPs of one multiprocessor in one cycle, by compute capability: half, TF32, float32, float64.
_PRECISIONS = ("half", "tf32", "float32", "float64")
_PEAKS = {
    (0, 0): (1024, 128, 128, 4),
    (7, 0): (1024, 128, 128, 64),
    (7, 5): (1024, 128, 128, 4),
    (8, 0): (2048, 1024, 128, 128),
    (8, 6): (1024, 512, 256, 4),
    (9, 0): (4096, 2048, 256, 256),
    (10, 0): (8192, 4096, 256, 128),
    (11, 0): (1024, 512, 256, 4),
}


class Roofline(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The rates of one class of kernels. `estimate.py` has the formula."""

    launch_us: _Positive
    tflops: _Positive
    gb_per_s: _Positive
    overlap: _Share  # how much of the shorter of arithmetic and traffic the longer hides
    weights: dict[str, _Positive] = {}


@functools.cache
def _shipped_host() -> dict[str, float]:
    return msgspec.json.decode(SHIPPED_HOST.read_bytes(), type=dict[str, float])


class Rates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    gpu: str
    calibrated: bool
    rooflines: dict[str, Roofline]
    assumed: tuple[str, ...] = ()  # what no microbenchmark measured
    # Microseconds for each unit of the host's work, between two kernels, and for a copy.
    host: dict[str, _Microseconds] = msgspec.field(default_factory=_shipped_host)

    def __post_init__(self) -> None:
        missing = {"aten", "fused", "matmul half"} - self.rooflines.keys()
        if missing := missing | (_shipped_host().keys() - self.host.keys()):
            raise ValueError(f"it has no rates for {', '.join(sorted(missing))}")


def read(path: Path) -> Rates:
    return files.load(path, Rates, FORMAT, "rates")


def write(path: Path, rates: Rates) -> None:
    files.save(path, msgspec.json.format(msgspec.json.encode(rates), indent=1) + b"\n", "rates")


def calibration_path(baselines: Path, gpu_name: str) -> Path:
    return baselines / gpu_folder(gpu_name) / "rates.json"


@functools.cache
def _shipped() -> Rates:
    return read(SHIPPED)


def rates_for(gpu: Gpu, baselines: Path | None = None) -> Rates:
    """Return the GPU's calibration from a folder of baselines, or else the shipped rates."""
    if baselines and (own := calibration_path(baselines, gpu.name)).exists():
        return read(own)
    h100 = _shipped()
    if gpu.name == h100.gpu:
        return h100
    ours, theirs = _peaks(gpu), _peaks(GPUS["sm_90"])

    def scaled(name: str, roofline: Roofline) -> Roofline:
        words = name.replace("8-bit", "half").split()
        unit = next((each for each in _PRECISIONS if each in words), "float32")
        unit = "float32" if "depthwise" in words else unit
        wide = theirs["float64"] / theirs["float32"] * ours["float32"] / ours["float64"]
        weights = {
            key: n * wide if key.endswith("64") else n for key, n in roofline.weights.items()
        }
        return replace(
            roofline,
            tflops=roofline.tflops * ours[unit] / theirs[unit],
            gb_per_s=roofline.gb_per_s * ours["bytes"] / theirs["bytes"],
            weights=weights,
        )

    rooflines = {name: scaled(name, each) for name, each in h100.rooflines.items()}
    return Rates(FORMAT, gpu.name, False, rooflines)


def _peaks(gpu: Gpu) -> dict[str, float]:
    """Return a GPU's public peaks, in FLOPs and bytes a microsecond."""
    per_cycle = _PEAKS[max(each for each in _PEAKS if each <= gpu.capability)]
    flops = (float(each * gpu.sms * gpu.sm_mhz) for each in per_cycle)
    return {
        **dict(zip(_PRECISIONS, flops, strict=True)),
        "bytes": gpu.memory_mhz * gpu.bus_bits / 4,
    }
