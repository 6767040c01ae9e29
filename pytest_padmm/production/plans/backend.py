"""A backend for `torch.compile` that rewrites chosen matmuls, and leaves Inductor the rest."""

import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node

from ..._torch import compiling, dynamo, pad_mm, private
from ...errors import PlanWarning
from ...matmuls import nodes, sites
from ...matmuls.exposure import is_exposed
from ...rules.plans import Treatment
from ...rules.signature import Signature
from ..reductions import odd_rows
from . import matching, rewrite

_PLANNED = "padmm_planned"  # a key of a node's `meta`, which the nodes that replace it inherit
_backends = weakref.WeakValueDictionary[int, "Pinned"]()


class Pinned:
    """A backend that follows a plan.

    Backends of one plan are equal, so Dynamo shares their code among a model's blocks.
    """

    def __init__(self, entries: Mapping[Signature, Treatment], name: str = "the plan") -> None:
        self._name = name
        self._entries = dict(entries)
        self._unmatched = dict.fromkeys(entries)
        self._warn: Callable[[], object] | None = None
        _backends[id(self)] = self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pinned) and self._entries == other._entries

    def __hash__(self) -> int:
        return hash(frozenset(self._entries))

    @property
    def unmatched(self) -> list[str]:
        """The entries that have matched no matmul so far."""
        return list(map(str, self._unmatched))

    def __call__(
        self, gm: GraphModule, inputs: list[Any], mode: str | None = None, options: Any = None
    ) -> Any:
        inductor = compiling.BACKEND.get()(mode, options, None)
        with self.applied():
            compiled = inductor(gm, inputs)
        if self._warn is not None:
            return compiled
        # Warn once: when the whole function is known to be compiled, or else at exit.
        self._warn = weakref.finalize(self, _warn_of_unmatched, self._unmatched, self._name)
        if _is_within_a_model() or any(each._warn is None for each in self._equal_backends()):
            return compiled  # one region of several, and nothing tells which is the last
        if getattr(getattr(gm, "compile_subgraph_reason", None), "graph_break", False):
            return _before_second_call(compiled, self._warn)
        self._warn()
        return compiled

    def applied(self) -> private.Patch:
        """Return a context in which Inductor follows the plan, whatever calls it.

        `should_pad` is patched to decline the plan's matmuls, and they are rewritten after the
        joint passes. The FX graph cache stays on, since its key is the graph as it is rewritten
        here, with a tag for the faster reductions. If torch skips those passes, the entries match
        nothing, and that warns.
        """
        settings: Any = torch.compiler.config
        return private.together(
            settings.patch(cache_key_tag=settings.cache_key_tag + _PLANNED),
            compiling.without_autograd_cache(),
            pad_mm.JOINT_PASSES.wrap(self._joint_passes),
            pad_mm.SHOULD_PAD.wrap(self._should_pad),
        )

    def _equal_backends(self) -> list["Pinned"]:
        return [each for each in _backends.values() if each == self]

    def _mark_matched(self, entries: list[Signature]) -> None:
        for backend in self._equal_backends():
            for entry in entries:
                backend._unmatched.pop(entry, None)

    def _should_pad(self, real: Callable[..., bool], match: Any, *args: Any, **kw: Any) -> bool:
        # A training pattern matches a matmul together with its two gradients.
        for node in match.nodes:
            if node.target in nodes.PADDED_OPS and (
                sites.site_of(node).matmul.pinned or matching.entry_for(node, self._entries)
            ):
                return False
        return real(match, *args, **kw)

    def _joint_passes(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Rewrite after the joint passes, so that an attention pattern is still fused."""
        gm, matched = real(*args, **kwargs), list[Signature]()
        for node in nodes.matmuls(gm.graph):
            site = sites.site_of(node)
            if site.matmul.pinned:
                continue
            # An entry with a range counts as matched even if this call is outside that range.
            fitting = matching.fitting_entries(node, self._entries)
            matched += (entry for entry in fitting if self._entries[entry].range)
            if not site.is_approved and (key := matching.entry_for(node, self._entries)):
                matched.append(key)
                treatment = self._entries[key]
                # A tensor computed from the result inherits its dim order, though not its gaps.
                keep_strides = is_exposed(node) or treatment.form == "transposed"
                node.meta[_PLANNED] = True
                odd_rows.speed_up_reductions(_is_planned)
                rewrite.apply_treatment(node, treatment, keep_strides)
        self._mark_matched(matched)
        gm.recompile()
        return gm


def _is_planned(node: Node) -> bool:
    return _PLANNED in node.meta


def _is_within_a_model() -> bool:
    """Return whether a module's uncompiled `forward` called the code that is being compiled."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    owners = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "forward")
    return any(isinstance(each, nn.Module) and not dynamo.is_compiled(each) for each in owners)


def _warn_of_unmatched(unmatched: Mapping[Signature, None], name: str) -> None:
    if unmatched:
        entries = "; ".join(map(str, unmatched))
        warnings.warn(f"{name} has entries that matched no matmul: {entries}", PlanWarning, 2)


def _before_second_call(compiled: Callable[..., Any], action: Callable[[], object]) -> Any:
    calls = 0

    def call(*args: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls == 2:
            action()
        return compiled(*args)

    return call
