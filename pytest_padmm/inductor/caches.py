"""Keep torch's caches from hiding a decision, and ours from reaching other compiles.

Kernel binaries stay in the shared cache: they are keyed by their source.
"""

import inspect
from pathlib import Path

from .._torch import private
from .capture.sites import PAD_MM

SWITCHES = (
    "fx_graph_cache",
    "fx_graph_remote_cache",
    "autotune_local_cache",
    "autotune_remote_cache",
)
_AUTOGRAD_CACHES = ("enable_autograd_cache", "enable_remote_autograd_cache")


def without_autograd_cache() -> private.Patch:
    """Its key is the graph before the padding pass, and a hit skips that pass."""
    module = "torch._functorch.config"
    return private.together(
        *(private.force_setting(module, key, False) for key in _AUTOGRAD_CACHES)
    )


def isolated(folder: Path) -> private.Patch:
    """Switch the graph caches off, and keep padding and autotuning answers in `folder`."""
    memoizers = inspect.getfile(private.find("torch._inductor.runtime.caching.interfaces:"))
    unmemoized = inspect.unwrap(
        private.find(f"{PAD_MM}:_should_pad"), stop=lambda fn: fn.__code__.co_filename != memoizers
    )
    return private.together(
        *(private.force_setting("torch._inductor.config", key, False) for key in SWITCHES),
        without_autograd_cache(),
        private.replace(f"{PAD_MM}:_should_pad", unmemoized),
        private.replace(
            "torch._inductor.codecache:CacheBase.get_local_cache_path",
            staticmethod(lambda: folder / "decisions.json"),
        ),
    )
