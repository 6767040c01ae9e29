"""Follow each matmul from the traced graph to the one that is lowered.

A matmul's node is tagged before Inductor's joint passes, and the tag moves to whatever
replaces the node. The padding is then the difference between the two nodes' sizes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._torch import compiling, pad_mm, private
from ...matmuls import nodes
from ...matmuls.nodes import OPS, example
from ...matmuls.records import Matmul, Phase
from ...matmuls.sites import TAG, Site, site_of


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
            pad_mm.REPLACE_MATCH.wrap(_replace_keeping_tags, static=True),
        )

    def _joint_passes(
        self, real: Callable[..., Any], gm: GraphModule, *args: Any, **kw: Any
    ) -> Any:
        self._passes_ran = True
        for node in nodes.matmuls(gm.graph):
            site_of(node)
        return real(gm, *args, **kw)

    def read(self, matmuls: list[Node], phase: Phase) -> tuple[Matmul, ...]:
        """Return the matmuls of a graph that is about to be lowered."""
        if not self._passes_ran and compiling.USES_JOINT_PASSES.get():
            raise private.changed(f"{pad_mm.JOINT_PASSES} is not called")
        return tuple(self._matmul(node, phase) for node in matmuls)

    def _matmul(self, node: Node, phase: Phase) -> Matmul:
        site = site_of(node)
        traced = site.matmul
        sizes = zip(nodes.dims(node), traced.shape, strict=True)
        m, k, n = (example(now) - was for now, was in sizes)
        if any((m, k, n)) and not (site.is_approved or traced.pinned):
            raise private.changed(f"a matmul was padded without {pad_mm.SHOULD_PAD}")
        return replace(
            traced,
            op=OPS[node.target],
            batch=nodes.signature(node).batch,
            dtype=nodes.operands(node)[0].dtype,
            padding=(m, k, n),
            reason="pinned" if traced.pinned else traced.reason,
            phase=phase,
            source=traced.source or self._fallback_source,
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
    inherited_sites: dict[Node | None, Site] = {}
    results = torch.fx.node.map_aggregate(replacement.graph.output_node().args[0], lambda x: x)
    results = list(results) if isinstance(results, (list, tuple)) else [results]
    for node, result in zip(old, results, strict=False):
        if node is not None and node.target in OPS:
            inherited_sites[_matmul_behind(result)] = site = site_of(node)
            lead = site_of(old[0]) if old[0].target in OPS else site
            if lead.is_approved:
                site.is_approved, decided = True, lead.matmul
                site.note(
                    reason=decided.reason, timings=decided.timings, multiplier=decided.multiplier
                )

    before = set(nodes.matmuls(graph))
    outcome = real(match, graph, replacement, *args, **kwargs)
    added = [node for node in nodes.matmuls(graph) if node not in before]
    for template, node in zip(nodes.matmuls(replacement.graph), added, strict=False):
        if template in inherited_sites:
            node.meta[TAG] = inherited_sites[template]
    return outcome


def _matmul_behind(result: object) -> Node | None:
    """Return the nearest matmul that a node is computed from."""
    queue = [result] if isinstance(result, Node) else []
    for node in queue:
        if node.target in OPS:
            return node
        queue.extend(node.all_input_nodes)
    return None
