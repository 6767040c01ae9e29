"""Inductor's graph passes, by the names that its bisector and `disabled_passes` know them by."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .private import Private, members, together

_APPLY = members(
    "torch.fx.passes.graph_transform_observer:GraphTransformObserver.",
    *("apply_gm_pass", "apply_graph_pass"),
)
LOOK_UP_BACKEND = Private("torch._dynamo:lookup_backend")


@contextlib.contextmanager
def listing() -> Iterator[list[str]]:
    """The passes that change a graph during a block, in the order in which they first do.

    The observer through which Inductor runs a pass is patched. If torch runs passes by another
    route, none is listed, and a fault is then traced only to a whole stage of passes.
    """
    names: list[str] = []

    def apply(real: Callable[..., Any], observer: Any, *args: Any, **kwargs: Any) -> Any:
        def text() -> list[str]:
            return [node.format_node() for node in observer.gm.graph.nodes]

        before = None if observer.passname in names else text()
        result = real(observer, *args, **kwargs)
        if before is not None and before != text():
            names.append(observer.passname)
        return result

    with together(*(each.wrap(apply) for each in _APPLY.values())):
        yield names
