"""Layers whose weights have the padded shape, for a quantiser to take over.

An aligned layer hides its padding from all but itself, and so from a quantiser too.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Features


class PaddedLinear(nn.Module):
    """Pads its input, calls `linear`, which is a plain `nn.Linear`, and cuts the result."""

    def __init__(self, layer: Any, sizes: Features, padded: Features) -> None:
        super().__init__()
        self.more_inputs, self.outputs = padded[0] - sizes[0], sizes[1]
        more_outputs = padded[1] - sizes[1]
        weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.t()
        self.linear = nn.Linear(*padded, bias=layer.bias is not None, device="meta")
        self.linear.weight = _padded_copy(weight, (0, self.more_inputs, 0, more_outputs))
        if layer.bias is not None:
            self.linear.bias = _padded_copy(layer.bias, (0, more_outputs))
        self.train(layer.training)

    @property
    def weight(self) -> Tensor:
        """Models ask it for its dtype and device."""
        return self.linear.weight

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.linear(F.pad(input, (0, self.more_inputs)))
        return output[..., : self.outputs].clone(memory_format=torch.contiguous_format)


def replace(model: nn.Module, layer: nn.Module, sizes: Features, padded: Features) -> None:
    """Wherever the model holds the layer."""
    new = PaddedLinear(layer, sizes, padded)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is layer:
            model.set_submodule(name, new)


def _padded_copy(tensor: Tensor, widths: tuple[int, ...]) -> nn.Parameter:
    return nn.Parameter(F.pad(tensor.detach(), widths).contiguous(), tensor.requires_grad)
