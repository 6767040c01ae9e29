"""The files through which a script's process and its parent talk."""

from dataclasses import dataclass
from pathlib import Path

from ..rules.cluster import ONE_GPU, Cluster

DEFAULT_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class ScriptRequest:
    """A script to run, or with `is_module` a module's name."""

    program: str
    argv: tuple[str, ...]
    target: str
    is_module: bool = False
    timeout_s: float = DEFAULT_TIMEOUT_S
    gpu_index: int = 0
    cluster: Cluster = ONE_GPU


class Exchange:
    """The paths within a run's scratch folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.request = folder / "request.pickle"  # with the folders that may be written
        self.result = folder / "result.pickle"  # a `WarmStep`
        self.inference_result = folder / "inference.pickle"  # in case no optimizer ever steps
        self.failure = folder / "failure.txt"  # why there is no result
        self.progress = folder / "progress.txt"
        self.held_back = folder / "held_back.jsonl"
        self.output = folder / "output.txt"
        self.mirror = folder / "files"
        self.temporary = folder / "tmp"
