"""Have Inductor write faster reductions over the odd rows that a padded matmul reads or writes.

Once a matmul is padded, a softmax or a norm at its odd width is all that is still slower than at a
round size. Three changes fix that. The kernel's loops are peeled. Its launch config is tuned at the
first call, which Inductor itself can only switch on for a whole graph. And if there are enough
rows, none is split among blocks, since the parts would start at odd addresses.

The two patches are never undone, since a backward graph is compiled long after its forward one.
They act only in a graph with a padded node, and at that node's width. They run in production, so if
torch changes they leave kernels as they were. `padmm doctor` and the tests report such a change.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from torch.fx import Node

from ..._torch.compiling import PATCH_CONFIG, VIRTUALIZED
from ..._torch.reductions import ALONG_ROWS, COUNT_SPLITS, GENERATE, TUNED
from . import peeling

_VECTOR, _MAX_PADDING = 8, 128  # in elements
_ENOUGH_ROWS = 64  # on an H100, where fewer leave too many SMs idle
_node_tests: set[Callable[[Node], bool]] = set()


def speed_up_reductions(is_padded: Callable[[Node], bool]) -> None:
    """Speed up the reductions of every later graph that has a node for which `is_padded` holds."""
    _node_tests.add(is_padded)
    _patch()


@functools.cache
def _patch() -> None:
    if GENERATE.exists and COUNT_SPLITS.exists and ALONG_ROWS.exists:
        GENERATE.wrap(_generate).__enter__()
        COUNT_SPLITS.wrap(_count_splits, static=True).__enter__()


def _generate(real: Callable[..., str], kernel: Any, *args: Any, **kwargs: Any) -> str:
    applies = False
    with contextlib.suppress(AttributeError):
        if not kernel.persistent_reduction:  # which loads its short row whole, and has no loop
            applies = _is_padded_odd_width(kernel.features.reduction_numel)
    if not applies:
        return real(kernel, *args, **kwargs)
    with PATCH_CONFIG.get()(TUNED):
        return peeling.peel_loops(real(kernel, *args, **kwargs))


def _count_splits(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    found = real(*args, **kwargs)
    with contextlib.suppress(AttributeError, KeyError):
        if not (found[0] is ALONG_ROWS.get() and found[1] > 1):
            return found
        given = inspect.signature(real).bind(*args, **kwargs).arguments
        if given["reduction_type"] != "scan" and _is_padded_odd_width(given["reduction_numel"]):
            rows = VIRTUALIZED.get().graph.sizevars.optimization_hint(math.prod(given["ranges"]))
            if rows >= _ENOUGH_ROWS:
                return found[0], 1
    return found


def _is_padded_odd_width(length: Any) -> bool:
    """Return whether a length is misaligned, and a padded node's width with or without padding."""
    if not length.is_Integer or length == 1 or length % _VECTOR == 0:
        return False
    widths = (
        width
        for node in VIRTUALIZED.get().graph.graph.nodes
        if any(is_padded(node) for is_padded in _node_tests)
        for width in getattr(node.meta.get("val"), "shape", ())[-1:]
    )
    return any(isinstance(width, int) and 0 <= width - length < _MAX_PADDING for width in widths)
