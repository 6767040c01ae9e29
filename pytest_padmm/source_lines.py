"""Find the user's own lines among the frames of a stack or of a printed traceback."""

import contextlib
import functools
import importlib.util
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

Frame = tuple[str, int | None]  # a file and a line

_PRINTED = re.compile(r'File "(.+)", line (\d+)')
_TOOLS = ("torch", "triton", "pytest_padmm")
_SPECS = filter(None, map(importlib.util.find_spec, _TOOLS))
_NOT_USERS = (contextlib.__file__, *(f"{Path(str(each.origin)).parent}{os.sep}" for each in _SPECS))
_GENERATED = "<"


def is_users(module: str) -> bool:
    """Whether a module is a model's code, and not that of torch, Triton or this package."""
    return module.partition(".")[0] not in _TOOLS


def printed_frames(text: str | None) -> list[Frame]:
    return [(file, int(line)) for file, line in _PRINTED.findall(text or "")]


def user_line(frames: Sequence[Frame]) -> str | None:
    """The last of the user's frames as `file:line`, with a path that opens here."""
    for file, line in reversed(frames):
        if not file.startswith(_NOT_USERS):
            path = Path(file)
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            return f"{shown}:{line}"
    return None


def portable_lines(frames: Iterable[Frame]) -> list[str]:
    """The user's frames as `file:line`, in their order, and the same on every machine."""
    others = (*_NOT_USERS, _GENERATED)
    return [f"{_short(file, Path.cwd())}:{n}" for file, n in frames if not file.startswith(others)]


@functools.cache
def _short(file: str, folder: Path) -> str:
    """A library's file goes by its name alone."""
    path = Path(file)
    ours = path.is_relative_to(folder) and "site-packages" not in path.parts
    return str(path.relative_to(folder)) if ours else path.name
