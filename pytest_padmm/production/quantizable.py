"""Layers whose weights have the padded shape, for a quantiser to take over."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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
