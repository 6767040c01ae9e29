"""Say why a misaligned layer has to stay as it is."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from . import linear_layers
from .aligned_forward import aligned_forward_of

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def obstacle(layer: Any, reader: str | None) -> str | None:
    """Return the reason, if any. `reader` is a method that reads the layer's weight directly."""
    kind, sizes = linear_layers.kind_of(layer), linear_layers.features(layer)
    if parametrize.is_parametrized(layer):
        return "it is parametrised"
    if kind is None or sizes is None:
        return f"it is a {_full_name(layer)}, which is neither nn.Linear nor Conv1D"
    is_wrapped = "forward" in vars(layer) and not aligned_forward_of(layer)
    if is_wrapped or type(layer).forward is not linear_layers.stock_forward(layer):
        return "it has a forward of its own"
    if reader:
        return f"{reader} reads its weight directly"
    reason = _tensor_obstacle("weight", layer.weight, linear_layers.weight_shape(layer, sizes))
    if reason is None and layer.bias is not None:
        return _tensor_obstacle("bias", layer.bias, sizes[1:])
    return reason


def _tensor_obstacle(name: str, tensor: Tensor, shape: tuple[int, ...]) -> str | None:
    if type(tensor) is Tensor:
        return f"its {name} is no parameter: it is pruned, normalised or sharded"
    if type(tensor) is not nn.Parameter:
        return f"its {name} is a {_full_name(tensor)}: it is sharded, quantised or not yet made"
    if tensor.dtype not in _FLOATS or tensor.layout != torch.strided:
        return f"its {name} is quantised, complex or sparse: {tensor.dtype}, {tensor.layout}"
    if tensor.shape != shape:
        return f"its {name} has the shape {tuple(tensor.shape)}, not {shape}: it may be sharded"
    return None


def _full_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"
