"""Refuse, by Python's audit events, each change that was not diverted and each upload."""

import errno
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from .diverted_files import WRITE_FLAGS, DivertedFiles

# The audit events that change a file: the position of each path, and of its folder's descriptor.
_CHANGES: dict[str, dict[int, int | None]] = {
    "open": {0: None},
    "os.remove": {0: 1},
    "os.rmdir": {0: 1},
    "os.mkdir": {0: 2},
    "os.rename": {0: 2, 1: 3},
    "os.link": {0: 2, 1: 3},
    "os.symlink": {1: 2},
    "os.truncate": {0: None},
    "os.chmod": {0: 2},
    "os.chown": {0: 3},
    "os.utime": {0: 3},
    "os.setxattr": {0: None},
    "os.removexattr": {0: None},
}
_KEEP_LINKS = ("os.remove", "os.rmdir", "os.rename", "os.symlink")
_STARTS_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_TOOLS = (
    "torch.",
    "triton.",
    "multiprocessing.",
    "ctypes.",
    "platform",
    "uuid",
    "pytest_padmm.compile",
)
_PLUMBING = ("subprocess", "os", __name__)
_CHANGING_REQUEST = re.compile(rb"(POST|PUT|PATCH|DELETE) (\S+) HTTP/")
_READING_POSTS = ("/paths-info/",)  # the Hugging Face Hub's


def install(files: DivertedFiles, has_landlock: bool, note: Callable[[str, str], None]) -> None:
    """Add a hook for the rest of the process. Without Landlock it refuses other programs too."""

    def refuse(verb: str, what: str) -> None:
        note(verb, what)
        raise PermissionError(errno.EPERM, f"padmm keeps scripts from {verb} {what}")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _CHANGES and (event != "open" or args[2] & WRITE_FLAGS):
            for at, folder_at in _CHANGES[event].items():
                path = _path(args[at], None if folder_at is None else args[folder_at], event)
                if path and files.is_protected(path, follow=event not in _KEEP_LINKS):
                    refuse("changing", path)
        elif event == "http.client.send" and isinstance(args[1], bytes):
            found = _CHANGING_REQUEST.match(args[1])
            if found and is_upload(found[1].decode(), found[2].decode("latin-1")):
                refuse("uploading to", args[0].host)
        elif not has_landlock and event == "sqlite3.connect":
            if args[0] not in ("", ":memory:") and files.is_protected(args[0]):
                refuse("changing", os.fsdecode(args[0]))
        elif not has_landlock and event in _STARTS_PROGRAM and not _caller().startswith(_TOOLS):
            refuse("starting", "other programs where the kernel has no Landlock")

    sys.addaudithook(audit)


def is_upload(method: str, path: str) -> bool:
    changes = method.upper() in ("POST", "PUT", "PATCH", "DELETE")
    return changes and not any(each in path for each in _READING_POSTS)


def _path(given: Any, folder: int | None, event: str) -> str | None:
    if isinstance(given, int):  # an open descriptor was checked when it was opened for writing
        name = None if event in ("open", "os.truncate") else os.readlink(f"/proc/self/fd/{given}")
        return name if name and os.path.isabs(name) else None
    if folder is not None and folder >= 0:
        return os.path.join(f"/proc/self/fd/{folder}", os.fsdecode(given))
    return os.fsdecode(given)


def _caller() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))
