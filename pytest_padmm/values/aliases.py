"""Which of a call's outputs share memory with each other, or with its inputs."""

from collections.abc import Mapping

import torch

from ..tensors.layouts import Geometry
from .snapshot import has_values

Pairs = frozenset[tuple[str, str]]


def shared(outputs: Mapping[str, object], inputs: Mapping[str, object]) -> Pairs:
    """The pairs of names whose tensors span overlapping bytes. The first is an output's."""
    spans = sorted(
        (str(tensor.device), tensor.data_ptr(), _bytes(tensor), name)
        for name, tensor in {**inputs, **outputs}.items()
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and isinstance(tensor, torch.Tensor)
        and has_values(tensor)
        and tensor.numel()
    )
    pairs = set()
    for index, (device, start, length, name) in enumerate(spans):
        for other_device, other_start, _, other in spans[index + 1 :]:
            if other_device != device or other_start >= start + length:
                break
            first, second = sorted((name, other), key=lambda each: (each not in outputs, each))
            if first in outputs:
                pairs.add((first, second))
    return frozenset(pairs)


def faults(actual: Pairs, eager: Pairs) -> dict[str, str]:
    """By the name of the pair."""
    return {
        f"{first} and {second}": f"{first} and {second} "
        + (
            "share memory, and eager's do not"
            if (first, second) in actual
            else "share no memory, and eager's do"
        )
        for first, second in sorted(actual ^ eager)
    }


def _bytes(tensor: torch.Tensor) -> int:
    return Geometry(tuple(tensor.shape), tensor.stride(), 0).span * tensor.dtype.itemsize
