"""Recognise `nn.Linear` and transformers' `Conv1D`, and read their sizes."""

import sys
from typing import Any

from torch import nn

Features = tuple[int, int]  # in and out


def kind_of(layer: nn.Module) -> type[nn.Module] | None:
    """Return `nn.Linear` or `Conv1D` if the layer is one, without importing transformers."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return next((kind for kind in (nn.Linear, conv1d) if isinstance(layer, kind)), None)


def features(layer: Any) -> Features | None:
    """Return the sizes of a linear layer, or of another library's stand-in for one."""
    if kind_of(layer) not in (None, nn.Linear):
        return layer.nx, layer.nf
    sizes: Any = tuple(getattr(layer, name, None) for name in ("in_features", "out_features"))
    return sizes if all(isinstance(size, int) for size in sizes) else None


def weight_shape(layer: nn.Module, sizes: Features) -> tuple[int, int]:
    return sizes[::-1] if isinstance(layer, nn.Linear) else sizes
