"""Find the user's own lines among the frames of a stack or of a printed traceback."""

import contextlib
import functools
import importlib.util
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

Frame = tuple[str, int | None]  # a file and a line

_PRINTED = re.compile(r'File "(.+)", line (\d+)')
_TOOLS = ("torch", "triton", "pytest_padmm")
_SPECS = filter(None, map(importlib.util.find_spec, _TOOLS))
_DECORATORS = map(importlib.util.find_spec, ("contextlib", "warnings", "typing_extensions"))
_NOT_USERS = (
    *(str(each.origin) for each in _DECORATORS if each),
    *(f"{Path(str(each.origin)).parent}{os.sep}" for each in _SPECS),
)
LIBRARIES = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_GENERATED = "<"
_hidden: list[Frame] = []


@contextlib.contextmanager
def hide_callers() -> Iterator[None]:
    """Do not take the frames that entered this block, such as a launcher's, for the user's."""
    before = len(_hidden)
    _hidden.extend(
        (f.f_code.co_filename, line) for f, line in traceback.walk_stack(sys._getframe())
    )
    try:
        yield
    finally:
        del _hidden[before:]


def is_user_module(module: str) -> bool:
    """Return whether a module is a model's code, and not that of torch, Triton or this package."""
    return module.partition(".")[0] not in _TOOLS


def is_user_file(file: str) -> bool:
    """Do as `is_user_module`, for a file."""
    return not file.startswith(_NOT_USERS)


def printed_frames(text: str | None) -> list[Frame]:
    """Parse the frames of a printed traceback."""
    return [(file, int(line)) for file, line in _PRINTED.findall(text or "")]


def user_line(frames: Sequence[Frame]) -> str | None:
    """Return the last of the user's frames as `file:line`, with a path that opens here."""
    for file, line in _user_frames(reversed(frames)):
        path = Path(file)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        return f"{shown}:{line}"
    return None


def portable_lines(frames: Iterable[Frame]) -> list[str]:
    """Return the user's frames as `file:line`, in their order, and the same on every machine."""
    return [
        f"{_portable_path(file, Path.cwd())}:{line}"
        for file, line in _user_frames(frames)
        if not file.startswith(_GENERATED)
    ]


def _user_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    return (each for each in frames if is_user_file(each[0]) and each not in _hidden)


@functools.cache
def _portable_path(file: str, folder: Path) -> str:
    """Return a project file's path below `folder`, or only the name of a library's file."""
    path = Path(file)
    in_project = path.is_relative_to(folder) and "site-packages" not in path.parts
    return str(path.relative_to(folder)) if in_project else path.name
