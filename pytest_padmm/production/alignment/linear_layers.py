"""Recognise `nn.Linear` and transformers' `Conv1D`, and read their sizes."""

import sys
from collections.abc import Iterator
from typing import Any

from torch import nn

Features = tuple[int, int]  # in and out
_NO_MATMULS = (nn.Embedding, nn.EmbeddingBag, nn.Conv1d, nn.ConvTranspose1d)


def kind_of(layer: nn.Module) -> type[nn.Module] | None:
    """Return `nn.Linear` or `Conv1D` if the layer is one, without importing transformers."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", nn.Linear)
    return next((kind for kind in (nn.Linear, conv1d) if isinstance(layer, kind)), None)


def stock_forward(layer: nn.Module) -> Any:
    """Return the `forward` of `nn.Linear` or `Conv1D`, or None if a library has patched it."""
    kind = kind_of(layer) or nn.Linear
    home = getattr(kind.forward, "__globals__", {}).get("__name__")
    return kind.forward if home == kind.__module__ else None


def features(layer: Any) -> Features | None:
    """Return the sizes of a linear layer, or of another library's stand-in for one."""
    if kind_of(layer) not in (None, nn.Linear):
        return layer.nx, layer.nf
    sizes: Any = tuple(getattr(layer, name, None) for name in ("in_features", "out_features"))
    return sizes if all(isinstance(size, int) for size in sizes) else None


def bare_matrices(name: str, module: nn.Module) -> Iterator[tuple[str, Features]]:
    """Yield the matrices of a module that is no linear layer, such as a stack of experts."""
    if not isinstance(module, _NO_MATMULS):
        for key, parameter in module.named_parameters(name, recurse=False):
            shape = [] if nn.parameter.is_lazy(parameter) else list(parameter.shape)
            if len(shape) in (2, 3) and min(shape) > 1:
                yield key, (shape[-1], shape[-2])


def weight_shape(layer: nn.Module, sizes: Features) -> tuple[int, int]:
    return sizes[::-1] if isinstance(layer, nn.Linear) else sizes
