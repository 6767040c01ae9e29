"""Tag a matmul's node with a record that follows it through Inductor's passes."""

import dataclasses
from typing import Any

from torch.fx import Node

from .._torch import compiling, pad_mm
from ..source_lines import printed_frames, user_line
from . import nodes
from .exposure import is_exposed
from .nodes import OPS, examples
from .records import Matmul

TAG = "padmm_site"


@dataclasses.dataclass
class Site:
    """The record of a matmul as it was traced, which the passes add to."""

    matmul: Matmul
    is_eligible: bool  # for the padding pass
    is_approved: bool = False  # by that pass

    def note(self, **fields: Any) -> None:
        self.matmul = dataclasses.replace(self.matmul, **fields)


def site_of(node: Node) -> Site:
    """Return the node's tag, and create it if there is none."""
    if TAG not in node.meta:
        node.meta[TAG] = _describe(node)
    site: Site = node.meta[TAG]
    return site


def _describe(node: Node) -> Site:
    left = nodes.operands(node)[0]
    dims = nodes.dims(node)
    alignment = pad_mm.ALIGNMENT.get()(left)
    m, k, n = (pad_mm.PADDED_LENGTH.get()(dim, alignment) for dim in dims)
    batch = left.shape[0] if left.ndim == 3 else 1
    named = zip(("batch", "m", "k", "n"), (batch, *dims), strict=True)
    signature = nodes.signature(node)

    config = compiling.CONFIG.get()
    operands = [each.meta["val"] for each in node.args if isinstance(each, Node)]
    all_symbolic = any(not any(isinstance(d, int) for d in t.shape) for t in operands)
    padded_op = node.target in nodes.PADDED_OPS
    eligible = padded_op and bool(alignment) and 0 not in signature.shape and not all_symbolic
    pass_is_on = config.shape_padding and config.pattern_matcher and config.use_joint_graph_passes
    if eligible and not any((m, k, n)):
        reason = "aligned"
    elif eligible and not pass_is_on:
        reason = "disabled"
    else:
        reason = "ineligible"
    matmul = Matmul(
        op=OPS[node.target],
        shape=signature.shape,
        batch=signature.batch,
        dtype=left.dtype,
        traced_dtype=left.dtype,
        padding=(0, 0, 0),
        misalignment=(m, k, n),
        reason=reason,  # until the padding pass gives its own
        phase="forward",
        source=user_line(printed_frames(node.meta.get("stack_trace"))) or "",
        dynamic=tuple(name for name, dim in named if not isinstance(dim, int)),
        operands=tuple((examples(t.shape), examples(t.stride())) for t in operands),
        exposed=is_exposed(node),
        layouts=signature.layouts,
    )
    return Site(matmul, eligible)
