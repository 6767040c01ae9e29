"""Have the kernel refuse every write outside some paths, for this process and its children."""

import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_QUERY_VERSION, _RULE_PATH_BENEATH, _SET_NO_NEW_PRIVS = 1, 1, 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE_MAKE_OR_MOVE = sum(1 << bit for bit in range(4, 14))
_OLDEST_ABI = 3  # of Linux 6.2. Before it, a file could still be truncated

_libc = ctypes.CDLL(None, use_errno=True)


def is_supported() -> bool:
    return bool(_libc.syscall(_CREATE_RULESET, None, 0, _QUERY_VERSION) >= _OLDEST_ABI)


def allow_writes_only_in(paths: Iterable[Path]) -> None:
    """Restrict the calling thread and all that it starts, so call it before any other thread."""
    every_write = _WRITE_FILE | _TRUNCATE | _REMOVE_MAKE_OR_MOVE
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("=Q", every_write), 8, 0))
    for path in filter(Path.exists, paths):
        descriptor = os.open(path, os.O_PATH)
        rule = struct.pack(
            "=Qi", every_write if path.is_dir() else _WRITE_FILE | _TRUNCATE, descriptor
        )
        _checked(_libc.syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0))
        os.close(descriptor)
    _checked(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
