"""Keep workers from starting more large tests at once than the GPU has memory for."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

_SHARE_BYTES = 2e9
_POLL_S = 0.1


@contextlib.contextmanager
def reserved(name: Path, needed_bytes: float, total_bytes: float) -> Iterator[None]:
    """Each share of the memory is a locked file, so a killed worker gives its shares back."""
    count = max(1, int(total_bytes // _SHARE_BYTES))
    needed = min(math.ceil(needed_bytes / _SHARE_BYTES), count)
    shares = [FileLock(name.with_suffix(f".share{index}")) for index in range(count)]
    with contextlib.ExitStack() as held:
        while needed and not _take(shares, needed, held, FileLock(name.with_suffix(".turn"))):
            time.sleep(_POLL_S)
        yield


def _take(shares: list[FileLock], needed: int, held: contextlib.ExitStack, turn: FileLock) -> bool:
    """All or none, so that a test that waits for much does not hold up one that needs little."""
    with turn, contextlib.ExitStack() as taken:
        for share in shares:
            with contextlib.suppress(Timeout):
                taken.enter_context(share.acquire(blocking=False))
                if not (needed := needed - 1):
                    held.push(taken.pop_all())
                    return True
    return False
