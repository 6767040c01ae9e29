"""Tell whether the strides of a matmul's result are visible, so padding must keep them."""

import operator

import torch
from torch.fx import Node

from .._torch import ops

aten = torch.ops.aten
# These pass their argument's strides on, and their values do not depend on those strides.
_PASSING_STRIDES_ON = {
    *(aten.view.default, ops.UNSAFE_VIEW.get().default, aten.reshape.default, aten.alias.default),
    *(aten.permute.default, aten.t.default, aten.transpose.int, aten.expand.default),
    *(aten.slice.Tensor, aten.select.int, aten.unsqueeze.default, aten.detach.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unbind.int),
    *(aten.split.Tensor, aten.split_with_sizes.default, operator.getitem),
    *(aten.slice_scatter.default, aten.select_scatter.default, aten.copy.default),
    aten.diagonal_scatter.default,
}


def is_exposed(result: Node) -> bool:
    """Return whether a node's strides reach the caller, or an op that may depend on them."""
    return any(map(_looks_at_strides, result.users))


def _looks_at_strides(user: Node) -> bool:
    if user.target in _PASSING_STRIDES_ON:
        return is_exposed(user)
    if getattr(user.target, "namespace", None) not in ("aten", "prims"):
        return True
    return bool(getattr(user.target, "is_view", False)) or "stride" in str(user.target)
