"""Have Inductor write faster reductions over the odd rows that a padded matmul reads or writes.

Once a matmul is padded, a softmax or a norm at its odd width is the rest of the gap to a round
size. Three things close it. The kernel's loops are peeled. Its launch config is searched at the
first call, for which Inductor has only a switch for a whole graph. And a row is not split among
blocks where there are rows enough, since the parts would start at odd addresses.

The two patches stay for good, since a backward graph is compiled long after its forward one. They
act only in a graph with a node of ours, and at that node's width. They run in production, so if
torch changes, kernels are only left as they were: `padmm doctor` and the tests tell of that.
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

_VECTOR, _MOST_PADDING = 8, 128  # in elements
_ENOUGH_ROWS = 64  # on an H100, where fewer leave too many SMs idle
_tests: set[Callable[[Node], bool]] = set()


def speed_up_beside(is_ours: Callable[[Node], bool]) -> None:
    """From now on, in each graph with a node that `is_ours`."""
    _tests.add(is_ours)
    _patch()


@functools.cache
def _patch() -> None:
    if GENERATE.exists and COUNT_SPLITS.exists and ALONG_ROWS.exists:
        GENERATE.wrap(_generate).__enter__()
        COUNT_SPLITS.wrap(_count_splits, static=True).__enter__()


def _generate(real: Callable[..., str], kernel: Any, *args: Any, **kwargs: Any) -> str:
    """A persistent kernel loads its short row whole, and has no loop."""
    applies = False
    with contextlib.suppress(AttributeError):
        applies = not kernel.persistent_reduction and _is_ours(kernel.features.reduction_numel)
    if not applies:
        return real(kernel, *args, **kwargs)
    with PATCH_CONFIG.get()(TUNED):
        return peeling.peeled(real(kernel, *args, **kwargs))


def _count_splits(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    found = real(*args, **kwargs)
    with contextlib.suppress(AttributeError, KeyError):
        if not (found[0] is ALONG_ROWS.get() and found[1] > 1):
            return found
        given = inspect.signature(real).bind(*args, **kwargs).arguments
        if given["reduction_type"] != "scan" and _is_ours(given["reduction_numel"]):
            rows = VIRTUALIZED.get().graph.sizevars.optimization_hint(math.prod(given["ranges"]))
            if rows >= _ENOUGH_ROWS:
                return found[0], 1
    return found


def _is_ours(length: Any) -> bool:
    """Whether it is odd, and the width of a node of ours, with or without its padding."""
    if not length.is_Integer or length == 1 or length % _VECTOR == 0:
        return False
    widths = (
        width
        for node in VIRTUALIZED.get().graph.graph.nodes
        if any(is_ours(node) for is_ours in _tests)
        for width in getattr(node.meta.get("val"), "shape", ())[-1:]
    )
    return any(isinstance(width, int) and 0 <= width - length < _MOST_PADDING for width in widths)
