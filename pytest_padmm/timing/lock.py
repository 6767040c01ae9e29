"""A lock that gives a timing its GPU to itself, while other GPU work shares it."""

import contextlib
import enum
import os
from collections.abc import Iterator
from pathlib import Path

import torch

_FOLDER_VARIABLE = "PADMM_LOCK_DIR"


class Use(enum.Enum):
    NONE = enum.auto()
    SHARED = enum.auto()
    ALONE = enum.auto()


def lock_file(device: torch.device, folder: Path | None = None) -> Path | None:
    """Return a GPU's lock file in `PADMM_LOCK_DIR`, or else in `folder`, or else None."""
    if named := os.environ.get(_FOLDER_VARIABLE):
        folder = Path(named)
        folder.mkdir(parents=True, exist_ok=True)
    return folder and folder / f"gpu-{torch.cuda.get_device_properties(device).uuid}.lock"


class GpuLock:
    """A lock through `flock`, which a killed process releases. With no path it does nothing."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._use = Use.NONE
        self._held = contextlib.ExitStack()

    @property
    def is_shared(self) -> bool:
        """True if other processes take turns with this one."""
        return self._path is not None

    @contextlib.contextmanager
    def hidden_from_children(self) -> Iterator[None]:
        """Hide the lock from child processes, which would otherwise wait for their parent."""
        named = os.environ.pop(_FOLDER_VARIABLE, None)
        try:
            yield
        finally:
            if named is not None:
                os.environ[_FOLDER_VARIABLE] = named

    @contextlib.contextmanager
    def holding(self, use: Use) -> Iterator[None]:
        """Change how the GPU is held for a block. Blocks nest in any order."""
        before = self._use
        self._switch(use)
        try:
            yield
        finally:
            self._switch(before)

    def _switch(self, use: Use) -> None:
        if self._path is None or use is self._use:
            return
        import fcntl

        with self._held:
            was, self._use = self._use, Use.NONE
            if was is not Use.NONE and torch.cuda.is_initialized():
                torch.cuda.synchronize()
        if use is not Use.NONE:
            file = self._held.enter_context(self._path.open("a"))
            # A waiter locks this second file first, so new sharers cannot starve a timing.
            with self._path.with_suffix(".door").open("a") as door:
                fcntl.flock(door, fcntl.LOCK_EX)
                fcntl.flock(file, fcntl.LOCK_EX if use is Use.ALONE else fcntl.LOCK_SH)
                fcntl.flock(door, fcntl.LOCK_UN)
            # Unlock before closing: a forked compile worker may share the open file.
            self._held.callback(fcntl.flock, file, fcntl.LOCK_UN)
            self._use = use
