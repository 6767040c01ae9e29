"""Give a checkout the files that git ignores, such as data, generated code and built extensions."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from .history import GitHistory

_MOST_COPIED_BYTES, _LARGEST_COPY_BYTES = 512 << 20, 32 << 20
_MOST_FILES = 2000  # a larger folder is linked as a whole
_NO_INPUT = re.compile(r"(^|/)(\.|__pycache__)|\.(egg|dist)-info|\.(log|md|html|xml)$")
_READ_NATIVELY = (".so", ".safetensors", ".h5", ".hdf5", ".parquet", ".arrow", ".model", ".mdb")


def mirror(history: GitHistory, checkout: Path, counterpart: Callable[[Path], Path]) -> list[Path]:
    """Copy small files, so that a write stays in the checkout, and link the others.

    Return the files and folders that were added.
    """
    room = _MOST_COPIED_BYTES

    def add(source: Path, copy: Path) -> None:
        nonlocal room
        if source.name == "__pycache__" or checkout.is_relative_to(source):
            return
        if os.path.lexists(copy) and (copy.is_symlink() or not (copy.is_dir() and source.is_dir())):
            return  # the commit has its own
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            copy.symlink_to(counterpart(source.resolve()))
        elif source.is_dir() and (copy.exists() or not _is_linked_whole(source)):
            copy.mkdir(exist_ok=True)
            for each in source.iterdir():
                add(each, copy / each.name)
        elif source.is_file() and source.stat().st_size <= min(room, _LARGEST_COPY_BYTES):
            room -= source.stat().st_size
            shutil.copy2(source, copy)
        else:
            copy.symlink_to(source)

    # The first listing joins a folder's files into one entry, and the second has empty folders.
    names = _ignored(history, "traditional")
    names += (name for name in _ignored(history, "matching") if name.endswith("/"))
    for name in dict.fromkeys(names):
        # Another program may delete a file meanwhile, and some cannot be read.
        with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
            if not any(each.is_symlink() for each in (checkout / name).parents):
                add(history.top / name, checkout / name)
    return [checkout / name for name in names]


def listing(history: GitHistory) -> set[str]:
    """Name the ignored files that may be inputs. Those that native code reads get their size."""
    found = set()
    for name in _ignored(history, "traditional"):
        path = history.top / name
        is_listed_whole = path.is_symlink() or not path.is_dir() or _is_linked_whole(path)
        for each in [path] if is_listed_whole else filter(Path.is_file, path.rglob("*")):
            relative = each.relative_to(history.top).as_posix()
            if not _NO_INPUT.search(relative):
                is_native = each.suffix in _READ_NATIVELY and each.is_file()
                found.add(f"{relative} {each.stat().st_size}" if is_native else relative)
    return found


def _ignored(history: GitHistory, mode: str) -> list[str]:
    words = ("--porcelain", "--no-renames", f"--ignored={mode}", "--untracked-files=normal")
    return [line[3:] for line in history.paths("status", *words) if line.startswith("!!")]


def _is_linked_whole(folder: Path) -> bool:
    beyond = itertools.islice(folder.rglob("*"), _MOST_FILES, None)
    return (folder / "pyvenv.cfg").exists() or any(beyond)
