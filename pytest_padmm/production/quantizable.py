"""Layers whose weights have the padded shape, for a quantiser to take over."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .aligned_forward import aligned_forward_of
from .linear_layers import Features


class PaddedLinear(nn.Module):
    """Pad the input, call `linear`, which is a plain `nn.Linear`, and cut the result.

    Pickled models name this class, so it must stay importable from here.
    """

    linear: nn.Linear
    more_inputs: int
    outputs: int

    @property
    def weight(self) -> Tensor:
        """The padded weight, which models ask for its dtype and device."""
        return self.linear.weight

    @property
    def bias(self) -> Tensor | None:
        return self.linear.bias

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.linear(F.pad(input, (0, self.more_inputs)))
        return output[..., : self.outputs].clone(memory_format=torch.contiguous_format)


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
