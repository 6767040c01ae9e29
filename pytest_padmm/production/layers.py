"""Migrate the aligned layers in a model that release 0.1 pickled.

That release stored each weight in the corner of a padded tensor. Its pickles call `_blank` in this
module, and name `checkpoints._without_padding`.
"""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from .alignment.aligned_forward import AlignedForward


def _blank(kind: type[nn.Module]) -> nn.Module:
    layer = object.__new__(kind)

    def set_state(state: dict[str, Any]) -> None:
        del vars(layer)["__setstate__"], state["padded_features"]
        AlignedForward(layer, state.pop("contiguous_output", True)).attach()
        layer.__setstate__(state)
        for parameter in layer.parameters(recurse=False):
            if (padded := vars(parameter).pop("padmm_padded", None)) is not None:
                _unpad(parameter, padded)

    vars(layer)["__setstate__"] = set_state
    return layer


def _unpad(parameter: Tensor, padded: Tensor) -> None:
    """Move the parameter into contiguous memory of its own size."""
    stored = parameter.data
    with torch.inference_mode(parameter.is_inference()):
        parameter.data = stored.clone(memory_format=torch.contiguous_format)
    if not stored.is_meta:
        # torch's legacy file format reads the values last. The unpickler holds `padded` until then.
        weakref.finalize(padded, _copy_if_read_late, parameter.data, stored, _checksum(stored))


def _copy_if_read_late(values: Tensor, stored: Tensor, checksum: int) -> None:
    if _checksum(stored) != checksum:
        with torch.inference_mode(values.is_inference()):
            values.copy_(stored)


def _checksum(tensor: Tensor) -> int:
    return hash(tensor.contiguous().view(torch.uint8).cpu().numpy().tobytes())
