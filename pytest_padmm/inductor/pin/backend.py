"""A backend for `torch.compile` that pads chosen matmuls itself, and leaves Inductor the rest."""

import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from torch.fx import GraphModule, Node

from ..._torch import compiling, pad_mm, private
from ...errors import PlanWarning
from ...rules.plans import Choice
from ...rules.signature import Signature
from .. import caches
from ..capture import nodes, sites
from ..capture.exposure import is_exposed
from . import rewrite


class Pinned:
    def __init__(self, choices: Mapping[Signature, Choice], name: str = "the plan") -> None:
        self._choices, self._name = dict(choices), name
        self._unmatched = dict.fromkeys(choices)
        self._warn: Callable[[], object] | None = None

    @property
    def unmatched(self) -> list[str]:
        """The entries that no graph has had a matmul for so far."""
        return list(map(str, self._unmatched))

    def __call__(
        self, gm: GraphModule, inputs: list[Any], mode: str | None = None, options: Any = None
    ) -> Any:
        inductor = compiling.BACKEND.get()(mode, options, None)
        with self.applied():
            compiled = inductor(gm, inputs)
        if self._warn is not None:
            return compiled
        # It warns once: when the whole function is known to have been seen, or else at exit.
        self._warn = weakref.finalize(self, _warn_of, self._unmatched, self._name)
        if getattr(getattr(gm, "compile_subgraph_reason", None), "graph_break", False):
            return _before_second_call(compiled, self._warn)
        self._warn()
        return compiled

    def applied(self) -> private.Patch:
        """Patch `should_pad` to decline the plan's matmuls, and pad them after the joint passes.

        The FX graph cache stays on, since its key is the graph as it is rewritten here. If torch
        skips those passes, the entries match nothing, and that warns.
        """
        return private.together(
            caches.without_autograd_cache(),
            pad_mm.JOINT_PASSES.wrap(self._joint_passes),
            pad_mm.SHOULD_PAD.wrap(self._should_pad),
        )

    def _should_pad(self, real: Callable[..., bool], match: Any, *args: Any, **kw: Any) -> bool:
        """A training pattern pads a matmul together with its two gradients."""
        matmuls = (node for node in match.nodes if node.target in nodes.PADDED_OPS)
        if any(sites.site_of(node).pinned or self._entry(node) for node in matmuls):
            return False
        return real(match, *args, **kw)

    def _joint_passes(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """After them, so that a matmul of an attention pattern is fused as it would be."""
        gm = real(*args, **kwargs)
        for node in nodes.matmuls(gm.graph):
            site = sites.site_of(node)
            if not (site.pinned or site.approved) and (signature := self._entry(node)):
                self._unmatched.pop(signature, None)
                padding, own_layout = self._choices[signature]
                dims = zip(nodes.dims(node), padding, strict=True)
                m, k, n = (extra if isinstance(size, int) else 0 for size, extra in dims)
                site.pinned = Choice((m, k, n), own_layout)
                if m or k or n:
                    rewrite.pad(node, site.pinned, keep_strides=is_exposed(node))
        gm.recompile()
        return gm

    def _entry(self, node: Node) -> Signature | None:
        """A dynamic size fits any, and the nearest entry wins. One size must be as planned."""
        if node.target not in nodes.PADDED_OPS:
            return None
        traced = nodes.signature(node)
        kind = (traced.dtype, traced.layouts, traced.batch is not None)
        sizes = (*nodes.dims(node), *nodes.operands(node)[0].shape[:-2])
        distances = {}
        for entry in self._choices:
            if (entry.dtype, entry.layouts, entry.batch is not None) == kind:
                pairs = list(zip(sizes, (*entry.shape, entry.batch or 0), strict=False))
                gaps = [abs(nodes.example(size) - planned) for size, planned in pairs]
                static = (size == planned for size, planned in pairs if isinstance(size, int))
                if all(static) and not all(gaps[:3]):
                    distances[entry] = sum(gaps)
        return min(distances, key=distances.__getitem__, default=None)


def _warn_of(unmatched: Mapping[Signature, None], name: str) -> None:
    if unmatched:
        entries = "; ".join(map(str, unmatched))
        warnings.warn(f"{name} has entries that matched no matmul: {entries}", PlanWarning, 2)


def _before_second_call(compiled: Callable[..., Any], action: Callable[[], object]) -> Any:
    calls = 0

    def call(*args: Any) -> Any:
        nonlocal calls
        if (calls := calls + 1) == 2:
            action()
        return compiled(*args)

    return call
