"""A lock between all writers of one file, whatever their user, host or temporary folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import BaselineError


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """The lock is a file beside the real one, and goes with it, so that a checkout stays clean.

    A waiter may therefore get a lock whose file is gone, and then starts again.
    """
    real = Path(os.path.realpath(path))
    name = real.with_name(f".{real.name}.lock")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with open(name, "ab") as file:
                with contextlib.suppress(PermissionError):  # it is another user's
                    os.fchmod(file.fileno(), 0o666)
                fcntl.flock(file, fcntl.LOCK_EX)
                if _is_named(file.fileno(), name):
                    try:
                        yield
                    finally:
                        name.unlink()
                    return
    except OSError as error:
        raise BaselineError(f"cannot write the baseline {path}: {error}") from None


def _is_named(descriptor: int, name: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), name.stat())
    except FileNotFoundError:
        return False
