"""`align`: store a model's misaligned weights padded."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import nn

from ..rules import stored_padding
from . import checkpoints, layers, storage
from .layers import Features
from .obstacles import Obstacles
from .quantizable import replace

_NO_MATMULS = (nn.Embedding, nn.EmbeddingBag, nn.Conv1d, nn.ConvTranspose1d)


@dataclass(frozen=True)
class Alignment:
    """What became of each misaligned layer, by its name in the model."""

    # Its input and output features, and what they are padded to.
    changed: dict[str, tuple[Features, Features]] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)  # with the reason

    def __str__(self) -> str:
        lines = [f"{len(self.changed)} changed, {len(self.left)} left"]
        for name, ((k, n), (padded_k, padded_n)) in self.changed.items():
            lines.append(f"{name or 'the model'}: {k} -> {n} is stored as {padded_k} -> {padded_n}")
        lines += (f"{name or 'the model'} is left: {why}" for name, why in self.left.items())
        return "\n".join(lines)


def align(
    model: nn.Module,
    plan: str | os.PathLike[str] | None = None,
    *,
    quantizable: bool = False,
    contiguous: bool = True,
) -> Alignment:
    """Store misaligned weights padded, in place. The model's parameters keep their shapes.

    With a plan, only layers whose matmuls the plan changes are padded. `quantizable` is for a model
    that is about to be quantised: it replaces each layer that fp8 or int8 would refuse by one
    around a padded `nn.Linear`, so checkpoints change and ties end. `contiguous=False` lets each
    aligned layer of the model skip the copy of an output that needs no gradient.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"align takes a torch.nn.Module, not a {type(model).__name__}")
    planned = None
    if plan is not None:
        from .plan_file import read_plan  # only then, since it loads the file formats

        planned = read_plan(plan).treatments
    result, obstacles = Alignment(), Obstacles(model)
    for name, layer in model.named_modules():
        sizes = layers.features(layer)
        if sizes is None:
            result.left.update(_other_matrices(name, layer))
            continue
        k, n = (stored_padding.padded_size(size, quantizable) for size in sizes)
        if (k, n) == sizes:
            continue
        if reason := obstacles.to(layer):
            result.left[name] = reason
        elif planned is not None and not stored_padding.is_worth_it(sizes, planned):
            result.left[name] = "the plan changes none of its matmuls"
        elif quantizable and layer is model:
            result.left[name] = "it cannot be replaced: put it in an nn.Sequential"
        elif not quantizable and _is_stored(layer):
            result.left[name] = "it is stored padded already"
        else:
            result.changed[name] = (sizes, (k, n))

    chosen = [(model.get_submodule(name), *each) for name, each in result.changed.items()]
    for layer, sizes, padded in chosen:
        if quantizable:
            replace(model, layer, sizes, padded)
        else:
            layers.convert(layer, padded)
    if chosen and not quantizable:
        checkpoints.hide_padding(model)
    if not contiguous:
        for layer in model.modules():
            if isinstance(layer, layers.AlignedLayer):
                layer.contiguous_output = False
    return result


def _is_stored(layer: nn.Module) -> bool:
    return isinstance(layer, layers.AlignedLayer) and storage.padded_of(layer.weight) is not None


def _other_matrices(name: str, module: nn.Module) -> Iterator[tuple[str, str]]:
    """Misaligned matrices that are no layer's weight, such as a stack of experts."""
    if not isinstance(module, _NO_MATMULS):
        for key, parameter in module.named_parameters(name, recurse=False):
            shape = () if nn.parameter.is_lazy(parameter) else parameter.shape
            is_matrix = len(shape) in (2, 3) and min(shape) > 1
            if is_matrix and any(stored_padding.padded_size(size) != size for size in shape[-2:]):
                yield key, f"{type(module).__name__} reads it directly"
