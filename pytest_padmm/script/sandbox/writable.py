"""The places that a script may really write to: its scratch folder, caches and devices."""

import getpass
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

_DEVICES = ("null", "zero", "full", "tty", "pts", "ptmx", "nvidia*", "dri", "kfd", "dxg")
# The GPU's driver names its threads in /proc, and a data loader's workers share memory.
SHARED_MEMORY, _PROCESSES = Path("/dev/shm"), Path("/proc")


def caches(projects: Iterable[Path]) -> dict[str, Path]:
    """Return each cache folder by its environment variable, unless it holds one of `projects`."""

    def folder(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default).expanduser().resolve()

    home = folder("XDG_CACHE_HOME", Path("~/.cache"))
    hugging_face = folder("HF_HOME", home / "huggingface")
    inductor = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": inductor,
        "CUDA_CACHE_PATH": Path("~/.nv/ComputeCache"),
        "HF_HUB_CACHE": hugging_face / "hub",
        "HF_XET_CACHE": hugging_face / "xet",
        "HF_DATASETS_CACHE": hugging_face / "datasets",
        "HF_MODULES_CACHE": hugging_face / "modules",
        "TORCH_EXTENSIONS_DIR": home / "torch_extensions",
    }
    defaults["TRITON_CACHE_DIR"] = folder("TORCHINDUCTOR_CACHE_DIR", inductor) / "triton" / "0"
    found = {variable: folder(variable, default) for variable, default in defaults.items()}
    held = [each.resolve() for each in (*projects, Path.home())]
    return {v: path for v, path in found.items() if not any(p.is_relative_to(path) for p in held)}


def system_paths() -> list[Path]:
    devices = [path for pattern in _DEVICES for path in Path("/dev").glob(pattern)]
    return [*devices, SHARED_MEMORY, _PROCESSES]
