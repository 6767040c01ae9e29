"""Why a misaligned layer has to stay as it is."""

import collections
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize

from . import direct_reads, layers, storage


class Obstacles:
    def __init__(self, model: nn.Module) -> None:
        self._readers = direct_reads.readers(model)
        self._holders = collections.defaultdict[Tensor, list[nn.Module]](list)
        for module in model.modules():
            for parameter in module.parameters(recurse=False):
                self._holders[parameter].append(module)
        self._shared = _sharing_memory([*model.parameters(), *model.buffers()])

    def to(self, layer: Any) -> str | None:
        if reason := self._own(layer):
            return reason
        tied = (each for each in self._holders[layer.weight] if layers.features(each))
        reason = next(filter(None, map(self._own, tied)), None)
        return reason and f"it is tied to a layer that is left: {reason}"

    def _own(self, layer: Any) -> str | None:
        kind, sizes = layers.kind_of(layer), layers.features(layer)
        if parametrize.is_parametrized(layer):
            return "it is parametrised"
        if kind is None or sizes is None:
            return f"it is a {_full_name(layer)}, which is neither nn.Linear nor Conv1D"
        own = (vars(each).get("forward") for each in type(layer).__mro__)
        forwards = [each for each in own if each not in (None, layers.AlignedLayer.forward)]
        if "forward" in vars(layer) or forwards[0] is not kind.forward:
            return "it has a forward of its own"
        if layer in self._readers:
            return f"{self._readers[layer]} reads its weight directly"
        reason = self._of_tensor("weight", layer.weight, layers.weight_shape(layer, sizes))
        if reason is None and layer.bias is not None:
            return self._of_tensor("bias", layer.bias, sizes[1:])
        return reason

    def _of_tensor(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> str | None:
        if type(tensor) is Tensor:
            return f"its {name} is no parameter: it is pruned, normalised or sharded"
        if type(tensor) is not nn.Parameter:
            return f"its {name} is a {_full_name(tensor)}: it is sharded, quantised or not yet made"
        if not layers.is_plain(tensor):
            return f"its {name} is quantised, complex or sparse: {tensor.dtype}, {tensor.layout}"
        if tensor.shape != shape:
            return f"its {name} has the shape {tuple(tensor.shape)}, not {shape}: it may be sharded"
        if tensor in self._shared or not storage.has_own_memory(tensor):
            return f"its {name} shares its memory with another tensor"
        if storage.is_in_shared_memory(tensor) and storage.padded_of(tensor) is None:
            return f"its {name} is in memory that other processes share"
        return None


def _sharing_memory(tensors: list[Tensor]) -> set[Tensor]:
    """Ties that are made through `.data`, which would end if one of the tensors moved."""
    groups = collections.defaultdict(list)
    for tensor in tensors:
        if type(tensor) in (Tensor, nn.Parameter) and not (tensor.is_sparse or tensor.is_meta):
            groups[tensor.device, tensor.untyped_storage().data_ptr()].append(tensor)
    return {tensor for group in groups.values() if len(group) > 1 for tensor in group}


def _full_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"
