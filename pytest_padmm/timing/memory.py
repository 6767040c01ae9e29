"""Keep workers from starting more large tests at once than the card has memory for."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

_SHARE_BYTES = 2e9
_POLL_S = 0.05


@contextlib.contextmanager
def reserved(name: Path, needed_bytes: float, total_bytes: float) -> Iterator[None]:
    """Each share of the memory is a locked file, so a killed worker gives its shares back."""
    count = max(1, int(total_bytes // _SHARE_BYTES))
    needed = min(math.ceil(needed_bytes / _SHARE_BYTES), count)
    shares = [FileLock(name.with_suffix(f".share{index}")) for index in range(count)]
    with contextlib.ExitStack() as held:
        # One worker collects at a time, or two could each hold half of what they need.
        with FileLock(name.with_suffix(".queue")) if needed else contextlib.nullcontext():
            while needed:
                for share in shares:
                    if needed and not share.is_locked:
                        with contextlib.suppress(Timeout):
                            held.enter_context(share.acquire(blocking=False))
                            needed -= 1
                time.sleep(_POLL_S if needed else 0)
        yield
