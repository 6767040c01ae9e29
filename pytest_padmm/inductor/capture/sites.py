"""Follow each matmul from the traced graph to the one that is lowered.

A matmul's node is tagged before Inductor's joint passes, and the tag moves to whatever
replaces the node. The padding is then the difference between the two nodes' sizes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._torch import compiling, pad_mm, private
from ...rules import policy
from ...rules.plans import Choice
from ...rules.signature import Signature
from ..source_lines import printed_frames, user_line
from . import nodes
from .exposure import is_exposed
from .nodes import OPS, example, examples
from .records import Dims, Layout, Matmul, Phase, Timings, Trial

_TAG = "padmm_site"


@dataclass
class Site:
    """A matmul as it was traced, and what the padding pass made of it."""

    op: str
    signature: Signature
    dtype: torch.dtype
    dynamic: tuple[str, ...]
    misalignment: Dims
    source: str | None
    # Why it stays as it is, until the pass gives a reason of its own.
    reason: str
    eligible: bool
    operands: tuple[Layout, ...]
    exposed: bool
    approved: bool = False
    pinned: Choice | None = None
    timings: Timings | None = None
    launches: Timings | None = None
    multiplier: float = policy.DEFAULT_MULTIPLIER
    trials: tuple[Trial, ...] = ()
    free_padding: tuple[bool, bool] | None = None


class Sites:
    """The matmuls of one compiled function."""

    def __init__(self, fallback_source: str) -> None:
        self._fallback_source = fallback_source
        self._passes_ran = False

    def tagging(self) -> private.Patch:
        """Patch the joint passes to tag each matmul first, and the pattern matcher to keep tags.

        If torch pads outside those passes, or replaces nodes by another route, `read` raises or
        the matmul shows its padded sizes as its own, which the suites fail on.
        """
        return private.together(
            pad_mm.JOINT_PASSES.wrap(self._joint_passes),
            pad_mm.REPLACE_MATCH.wrap(
                _replace_keeping_tags,
                static=True,
            ),
        )

    def _joint_passes(
        self, real: Callable[..., Any], gm: GraphModule, *args: Any, **kw: Any
    ) -> Any:
        self._passes_ran = True
        for node in nodes.matmuls(gm.graph):
            site_of(node)
        return real(gm, *args, **kw)

    def read(self, matmuls: list[Node], phase: Phase) -> tuple[Matmul, ...]:
        """The matmuls of a graph that is about to be lowered."""
        if not self._passes_ran and compiling.USES_JOINT_PASSES.get():
            raise private.changed(f"{pad_mm.JOINT_PASSES} is not called")
        return tuple(self._matmul(node, phase) for node in matmuls)

    def _matmul(self, node: Node, phase: Phase) -> Matmul:
        site, left = site_of(node), nodes.operands(node)[0]
        m, k, n = (
            example(now) - was
            for now, was in zip(nodes.dims(node), site.signature.shape, strict=True)
        )
        if any((m, k, n)) and not (site.approved or site.pinned):
            raise private.changed(f"a matmul was padded without {pad_mm.SHOULD_PAD}")
        return Matmul(
            op=OPS[node.target],
            shape=site.signature.shape,
            batch=nodes.signature(node).batch,
            dtype=left.dtype,
            traced_dtype=site.dtype,
            padding=(m, k, n),
            misalignment=site.misalignment,
            reason="pinned" if site.pinned else site.reason,
            phase=phase,
            source=site.source or self._fallback_source,
            dynamic=site.dynamic,
            timings=site.timings,
            launches=site.launches,
            multiplier=site.multiplier,
            trials=site.trials,
            free_padding=site.free_padding,
            operands=site.operands,
            exposed=site.exposed,
            pinned=site.pinned,
            layouts=site.signature.layouts,
        )


def site_of(node: Node) -> Site:
    """The node's tag, made now if it has none."""
    if _TAG not in node.meta:
        node.meta[_TAG] = _describe(node)
    site: Site = node.meta[_TAG]
    return site


def _describe(node: Node) -> Site:
    left = nodes.operands(node)[0]
    dims = nodes.dims(node)
    alignment = pad_mm.ALIGNMENT.get()(left)
    m, k, n = (pad_mm.PADDED_LENGTH.get()(dim, alignment) for dim in dims)
    named = zip(
        ("batch", "m", "k", "n"), (left.shape[0] if left.ndim == 3 else 1, *dims), strict=True
    )
    shape = (example(dims[0]), example(dims[1]), example(dims[2]))

    config = compiling.CONFIG.get()
    operands = [each.meta["val"] for each in node.args if isinstance(each, Node)]
    all_symbolic = any(not any(isinstance(d, int) for d in t.shape) for t in operands)
    padded_op = node.target in nodes.PADDED_OPS
    eligible = padded_op and bool(alignment) and 0 not in shape and not all_symbolic
    if not eligible:
        reason = "ineligible"
    elif not any((m, k, n)):
        reason = "aligned"
    elif not (config.shape_padding and config.pattern_matcher and config.use_joint_graph_passes):
        reason = "disabled"
    else:
        reason = "ineligible"
    return Site(
        op=OPS[node.target],
        signature=nodes.signature(node),
        dtype=left.dtype,
        dynamic=tuple(name for name, dim in named if not isinstance(dim, int)),
        misalignment=(m, k, n),
        source=user_line(printed_frames(node.meta.get("stack_trace"))),
        reason=reason,
        eligible=eligible,
        exposed=is_exposed(node),
        operands=tuple((examples(t.shape), examples(t.stride())) for t in operands),
    )


def _replace_keeping_tags(
    real: Callable[..., Any],
    match: Any,
    graph: torch.fx.Graph,
    replacement: GraphModule,
    *args: Any,
    **kwargs: Any,
) -> Any:
    old = match.output_nodes()
    if not any(node is not None and node.target in OPS for node in old):
        return real(match, graph, replacement, *args, **kwargs)

    # A training pattern replaces a matmul and its two gradients on the first one's decision.
    heirs: dict[Node | None, Site] = {}
    results = torch.fx.node.map_aggregate(replacement.graph.output_node().args[0], lambda x: x)
    results = list(results) if isinstance(results, (list, tuple)) else [results]
    for node, result in zip(old, results, strict=False):
        if node is not None and node.target in OPS:
            heirs[_matmul_behind(result)] = site = site_of(node)
            if (lead := site_of(old[0]) if old[0].target in OPS else site).approved:
                site.approved, site.reason = True, lead.reason
                site.timings, site.multiplier = lead.timings, lead.multiplier

    before = set(nodes.matmuls(graph))
    outcome = real(match, graph, replacement, *args, **kwargs)
    added = [node for node in nodes.matmuls(graph) if node not in before]
    for template, node in zip(nodes.matmuls(replacement.graph), added, strict=False):
        if template in heirs:
            node.meta[_TAG] = heirs[template]
    return outcome


def _matmul_behind(result: object) -> Node | None:
    """The nearest matmul that a node is computed from."""
    queue = [result] if isinstance(result, Node) else []
    for node in queue:
        if node.target in OPS:
            return node
        queue.extend(node.all_input_nodes)
    return None
