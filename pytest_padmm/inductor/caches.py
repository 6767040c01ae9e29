"""Keep torch's caches from hiding a decision, and ours from reaching other compiles.

Kernel binaries stay in the shared cache: they are keyed by their source.
"""

import inspect
from pathlib import Path

from . import private
from .sites import PAD_MM

_GRAPH_CACHES = (
    ("torch._inductor.config", "fx_graph_cache"),
    ("torch._inductor.config", "fx_graph_remote_cache"),
    ("torch._inductor.config", "autotune_local_cache"),
    ("torch._inductor.config", "autotune_remote_cache"),
    ("torch._functorch.config", "enable_autograd_cache"),
    ("torch._functorch.config", "enable_remote_autograd_cache"),
)


def isolated(folder: Path) -> private.Patch:
    """Switch the graph caches off, and keep padding and autotuning answers in `folder`."""
    memoizers = inspect.getfile(private.find("torch._inductor.runtime.caching.interfaces:"))
    unmemoized = inspect.unwrap(
        private.find(f"{PAD_MM}:_should_pad"), stop=lambda fn: fn.__code__.co_filename != memoizers
    )
    return private.together(
        *(private.force_setting(module, key, False) for module, key in _GRAPH_CACHES),
        private.replace(f"{PAD_MM}:_should_pad", unmemoized),
        private.replace(
            "torch._inductor.codecache:CacheBase.get_local_cache_path",
            staticmethod(lambda: folder / "decisions.json"),
        ),
    )
