"""Keep torch's caches from hiding a decision, and ours from reaching other compiles.

Kernel binaries stay in the shared cache: they are keyed by their source.
"""

import inspect
from pathlib import Path

from .._torch import compiling, pad_mm, private


def isolated(folder: Path) -> private.Patch:
    """Switch the graph caches off, and keep padding and autotuning answers in `folder`.

    No cache key knows of our patches, so a hit would hide a decision, and an entry of ours would
    reach other compiles. The memoizer around the padding decision is unwrapped for the same
    reason. If torch adds a cache, decisions show as `cached` or `unexplained` in a fresh run.
    """
    memoizers = inspect.getfile(compiling.MEMOIZERS.get())
    unmemoized = inspect.unwrap(
        pad_mm.WORTHWHILE.get(), stop=lambda fn: fn.__code__.co_filename != memoizers
    )
    return private.together(
        *(cache.force(False) for cache in compiling.GRAPH_CACHES.values()),
        compiling.without_autograd_cache(),
        pad_mm.WORTHWHILE.replace(unmemoized),
        compiling.LOCAL_CACHE_PATH.replace(staticmethod(lambda: folder / "decisions.json")),
    )
