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
    """Reserve GPU memory. Each share is a locked file, so a killed worker returns its shares."""
    count = max(1, int(total_bytes // _SHARE_BYTES))
    needed = min(math.ceil(needed_bytes / _SHARE_BYTES), count)
    shares = [FileLock(name.with_suffix(f".share{index}")) for index in range(count)]
    turn = FileLock(name.with_suffix(".turn"))
    with contextlib.ExitStack() as held:
        while needed and not _take_shares(shares, needed, held, turn):
            time.sleep(_POLL_S)
        yield


def _take_shares(
    shares: list[FileLock], needed: int, held: contextlib.ExitStack, turn: FileLock
) -> bool:
    """Take all the shares or none, so that a large test does not hold up a small one."""
    with turn, contextlib.ExitStack() as taken:
        for share in shares:
            with contextlib.suppress(Timeout):
                taken.enter_context(share.acquire(blocking=False))
                needed -= 1
                if not needed:
                    held.push(taken.pop_all())
                    return True
    return False
