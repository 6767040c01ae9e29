"""The GPUs that can be simulated. Each has a file in `gpus/`, with its facts and its rates."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "gpus"
PRECISIONS = ("half", "tf32", "float32", "float64")
Peaks = tuple[float, float, float, float]  # for each of `PRECISIONS`
# The FLOPs of one multiprocessor in one cycle, from a compute capability on.
_FLOPS_PER_CYCLE: dict[tuple[int, int], Peaks] = {
    (0, 0): (1024, 128, 128, 4),
    (7, 0): (1024, 128, 128, 64),
    (7, 5): (1024, 128, 128, 4),
    (8, 0): (2048, 1024, 128, 128),
    (8, 6): (1024, 512, 256, 4),
    (9, 0): (4096, 2048, 256, 256),
    (10, 0): (8192, 4096, 256, 128),
    (11, 0): (1024, 512, 256, 4),
}
# These have half of their capability's rate on tensor cores, when they sum in float32.
_HALF_RATE = re.compile("GeForce|A10G|Instinct|Radeon")


@dataclass(frozen=True)
class Gpu:
    """A GPU as its driver describes it."""

    name: str
    capability: tuple[int, int]
    sms: int
    sm_mhz: int
    memory_mhz: int
    bus_bits: int
    memory_bytes: int
    l2_bytes: int
    shared_bytes: int = 0  # the most that one block can ask for
    tflops: Peaks | None = None  # from its data sheet
    target: str = ""  # its name in test ids and among the baselines

    @property
    def peak_tflops(self) -> dict[str, float]:
        """The dense peak for each precision: the data sheet's, or else an estimate."""
        if self.tflops:
            return dict(zip(PRECISIONS, self.tflops, strict=True))
        known = max(each for each in _FLOPS_PER_CYCLE if each <= self.capability)
        flops = (each * self.sms * self.sm_mhz / 1e6 for each in _FLOPS_PER_CYCLE[known])
        peaks = dict(zip(PRECISIONS, flops, strict=True))
        if _HALF_RATE.search(self.name):
            peaks |= {name: peaks[name] / 2 for name in ("half", "tf32")}
        return peaks

    @property
    def peak_gb_per_s(self) -> float:
        return self.memory_mhz * self.bus_bits / 4000


def _read(name: str) -> Gpu:
    """Read a GPU's facts. This runs as pytest starts, where msgspec would be slow to import."""
    facts = json.loads((FOLDER / f"{name}.json").read_bytes())["facts"]
    return Gpu(**facts | {key: tuple(facts[key]) for key in ("capability", "tflops")})


BY_NAME = {name: _read(name) for name in ("a100", "h100", "h200", "b200", "l40s")}
GPUS = {gpu.target: gpu for gpu in BY_NAME.values()}
TARGETS = tuple(dict.fromkeys(("cuda", "cpu", *BY_NAME, *GPUS)))  # every name of a target


def target_named(name: str) -> str:
    """Return the target that a user's name means: `h100` is `sm_90`."""
    return BY_NAME[name].target if name in BY_NAME else name


def known_gpu(driver_name: str) -> Gpu | None:
    """Look up a GPU by the name that its driver gives."""
    return next((gpu for gpu in GPUS.values() if gpu.name == driver_name), None)


def gpu_folder(gpu_name: str) -> str:
    """Return the folder of a GPU model's baselines, such as `nvidia-h100-80gb-hbm3`."""
    return re.sub(r"[^a-z0-9]+", "-", gpu_name.lower()).strip("-")
