"""Turn a layer into a wrapper around a padded `nn.Linear`, for `quantizable=True`."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..quantizable import PaddedLinear
from .aligned_forward import aligned_forward_of
from .linear_layers import Features


def make_quantizable(layer: Any, sizes: Features, padded: Features) -> None:
    """Turn the layer into a `PaddedLinear` in place, so that it keeps its hooks."""
    more_inputs, more_outputs = padded[0] - sizes[0], padded[1] - sizes[1]
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.t()
    linear = nn.Linear(*padded, bias=layer.bias is not None, device="meta").train(layer.training)
    linear.weight = _padded_copy(weight, (0, more_inputs, 0, more_outputs), layer.weight)
    if layer.bias is not None:
        linear.bias = _padded_copy(layer.bias, (0, more_outputs), layer.bias)

    if forward := aligned_forward_of(layer):
        forward.detach()
    del layer.weight, layer.bias
    for name in ("in_features", "out_features"):  # by which tools recognise a linear layer
        vars(layer).pop(name, None)
    layer.__class__ = PaddedLinear
    layer.linear, layer.more_inputs, layer.outputs = linear, more_inputs, sizes[1]


def _padded_copy(values: Tensor, widths: tuple[int, ...], original: Tensor) -> nn.Parameter:
    return nn.Parameter(F.pad(values.detach(), widths).contiguous(), original.requires_grad)
