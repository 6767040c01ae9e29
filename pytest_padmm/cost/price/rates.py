"""A GPU's rates: a user's calibration, then the shipped ones, then a similar GPU's, scaled."""

import functools
import math
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ... import files
from ...rules.gpus import BY_NAME, FOLDER, PRECISIONS, Gpu, gpu_folder, known_gpu

FORMAT = 1
SHIPPED_HOST = Path(__file__).with_name("host.json")
# A grid of M, K and N, as powers of two.
CORRECTED_SIZES = ((0, 3, 5, 6, 7, 8, 9, 10, 12, 15), (8, 10, 12, 14, 16), (8, 10, 12, 14, 16))
NEEDED_CLASSES = {"aten", "fused", "matmul half"}
_CONTEXT_BYTES = 684 << 20  # on an H200, once cuBLAS is loaded
_Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e12)]
_Microseconds = Annotated[float, msgspec.Meta(ge=0, lt=1e12)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Roofline(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The rates of one class of kernels. `roofline.py` has the formula."""

    launch_us: _Positive
    tflops: _Positive
    gb_per_s: _Positive
    overlap: _Share  # how much of the shorter of arithmetic and traffic the longer hides
    weights: dict[str, _Positive] = {}
    # For matmuls: the logarithm of a factor on the time, at each point of `CORRECTED_SIZES`.
    corrections: tuple[Annotated[float, msgspec.Meta(ge=-5, le=5)], ...] = ()
    launches: _Positive = 1  # the kernels of one call, or of one time step of a recurrent layer
    concurrency: _Positive = 1  # how many of those run at once, on the library's own streams

    def __post_init__(self) -> None:
        if len(self.corrections) not in (0, points := math.prod(map(len, CORRECTED_SIZES))):
            raise ValueError(f"corrections are {points} numbers")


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
    memory_bytes: int = 0  # 0 if it is not known

    def fits(self, peak_bytes: int) -> bool:
        """Return whether a peak fits the GPU's memory, beside the CUDA context."""
        return not self.memory_bytes or peak_bytes + _CONTEXT_BYTES <= self.memory_bytes

    def __post_init__(self) -> None:
        missing = NEEDED_CLASSES - self.rooflines.keys()
        if missing := missing | (_shipped_host().keys() - self.host.keys()):
            raise ValueError(f"it has no rates for {', '.join(sorted(missing))}")


def read(path: Path) -> Rates:
    return files.load(path, Rates, FORMAT, "rates")


def write(path: Path, rates: Rates) -> None:
    files.save(path, msgspec.json.format(msgspec.json.encode(rates), indent=1) + b"\n", "rates")


def calibration_path(baselines: Path, gpu_name: str) -> Path:
    return baselines / gpu_folder(gpu_name) / "rates.json"


class GpuFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A shipped GPU. Those that are not calibrated have rates only for their matmuls."""

    facts: Gpu
    calibrated: bool = False
    source: str = ""
    assumed: tuple[str, ...] = ()
    rooflines: dict[str, Roofline] = {}


@functools.cache
def _shipped_files() -> dict[str, GpuFile]:
    paths = {name: FOLDER / f"{name}.json" for name in BY_NAME}
    return {name: msgspec.json.decode(p.read_bytes(), type=GpuFile) for name, p in paths.items()}


def rates_for(gpu: Gpu, baselines: Path | None = None) -> Rates:
    """Return the GPU's calibration from a folder of baselines, or else the shipped rates."""
    shipped = _shipped_rates(gpu)
    if not (baselines and (path := calibration_path(baselines, gpu.name)).exists()):
        return shipped
    own = read(path)
    return replace(own, rooflines=shipped.rooflines | own.rooflines, memory_bytes=gpu.memory_bytes)


def abridged(rates: Rates) -> Rates:
    """Leave out the shipped rates, of which a report would hold 50 kB for each cost."""
    shipped = _shipped_rooflines(rates.gpu)
    own = {
        name: each
        for name, each in rates.rooflines.items()
        if name in NEEDED_CLASSES or each != shipped.get(name)
    }
    return replace(rates, rooflines=own)


def completed(rates: Rates) -> Rates:
    """Add the shipped rates of the classes that some rates lack."""
    return replace(rates, rooflines=_shipped_rooflines(rates.gpu) | rates.rooflines)


def _shipped_rooflines(gpu_name: str) -> dict[str, Roofline]:
    gpu = known_gpu(gpu_name)
    return _shipped_rates(gpu).rooflines if gpu else {}


@functools.cache
def _shipped_rates(gpu: Gpu) -> Rates:
    files = _shipped_files()
    own = next((each for each in files.values() if each.facts.name == gpu.name), GpuFile(gpu))
    # Of the GPUs with the same kernels, the one whose memory is most alike has the last word.
    similar = [each for each in files.values() if each.facts.capability == gpu.capability]
    similar.sort(key=lambda each: -abs(each.facts.peak_gb_per_s - gpu.peak_gb_per_s))
    rooflines: dict[str, Roofline] = {}
    for other in (files["h200"], *similar, own):
        rooflines |= {
            name: _scaled(name, each, other.facts, gpu) for name, each in other.rooflines.items()
        }
    rates = Rates(FORMAT, gpu.name, own.calibrated, rooflines, own.assumed)
    return replace(rates, memory_bytes=gpu.memory_bytes)


def _scaled(name: str, roofline: Roofline, measured: Gpu, wanted: Gpu) -> Roofline:
    """Scale a class's rates from one GPU to another, by their peaks."""
    theirs = measured.peak_tflops
    factors = {unit: peak / theirs[unit] for unit, peak in wanted.peak_tflops.items()}
    words = name.replace(" 8-bit", " half").split()
    unit = next((each for each in PRECISIONS if each in words), "float32")
    if name.startswith("aten") and "recurrent" not in name:  # bound by instructions, not by FLOPs
        factors["float32"] = wanted.sms * wanted.sm_mhz / (measured.sms * measured.sm_mhz)
    wide = factors["float32"] / factors["float64"]
    return replace(
        roofline,
        tflops=roofline.tflops * factors["float32" if "depthwise" in words else unit],
        gb_per_s=roofline.gb_per_s * (wanted.peak_gb_per_s / measured.peak_gb_per_s),
        weights={key: n * wide if key.endswith("64") else n for key, n in roofline.weights.items()},
    )
