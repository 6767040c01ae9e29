"""Find the outputs of a call that share memory with each other, or with its inputs."""

from collections.abc import Mapping
from typing import Any

import torch

from ..tensors.layouts import Geometry
from .snapshot import has_values

Pairs = frozenset[tuple[str, str]]


def shared(outputs: Mapping[str, Any], inputs: Mapping[str, Any]) -> Pairs:
    """Return the pairs of names whose tensors overlap in memory. The first is an output."""
    spans = []
    for name, tensor in {**inputs, **outputs}.items():
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if is_plain and has_values(tensor) and tensor.numel():
            length = Geometry.of(tensor).span * tensor.dtype.itemsize
            spans.append((str(tensor.device), tensor.data_ptr(), length, name))
    spans.sort()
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
    """Describe each pair that shares memory in only one of the two calls."""
    found = {}
    for pair in sorted(actual ^ eager):
        name = " and ".join(pair)
        if pair in actual:
            found[name] = f"{name} share memory, and eager's do not"
        else:
            found[name] = f"{name} share no memory, and eager's do"
    return found
