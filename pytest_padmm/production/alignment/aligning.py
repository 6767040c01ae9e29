"""`align`: pad the matmuls of a model's misaligned linear layers."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from torch import nn

from ...rules.plans import Treatment
from ...rules.rounding import rounded
from ...rules.signature import Signature
from . import direct_reads, linear_layers
from .aligned_forward import AlignedForward, aligned_forward_of
from .linear_layers import Features
from .obstacles import obstacle
from .wrapping import make_quantizable


@dataclass(frozen=True)
class Alignment:
    """The outcome for each misaligned layer, by its name in the model."""

    # Its input and output features, and what they are padded to.
    changed: dict[str, tuple[Features, Features]] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)  # with the reason

    def __str__(self) -> str:
        lines = [f"{len(self.changed)} changed, {len(self.left)} left"]
        for name, ((k, n), (padded_k, padded_n)) in self.changed.items():
            lines.append(f"{name or 'the model'}: {k} -> {n} is padded to {padded_k} -> {padded_n}")
        lines += (f"{name or 'the model'} is left: {why}" for name, why in self.left.items())
        return "\n".join(lines)


def align(
    model: nn.Module,
    plan: str | os.PathLike[str] | None = None,
    *,
    quantizable: bool = False,
    contiguous: bool = True,
) -> Alignment:
    """Have the model's misaligned linear layers pad their matmuls. No parameter is touched.

    With a plan, only layers whose matmuls the plan changes are aligned. `contiguous=False` lets an
    output that needs no gradient have gaps between its rows. `quantizable` is for a model that is
    about to be quantised: each layer that fp8 or int8 would refuse becomes a wrapper around a
    padded `nn.Linear`, so checkpoints change and ties end.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"align takes a torch.nn.Module, not a {type(model).__name__}")
    planned = None
    if plan is not None:
        from ..plans.loading import read_plan  # only then, since it loads the file formats

        planned = set(_planned_features(read_plan(plan).treatments))
    result, readers = Alignment(), direct_reads.readers(model)
    for name, layer in list(model.named_modules()):
        sizes = linear_layers.features(layer)
        if sizes is None:
            for key, matrix in linear_layers.bare_matrices(name, layer):
                if any(_padded_size(size) != size for size in matrix):
                    result.left[key] = f"{type(layer).__name__} reads it directly"
            continue
        k, n = (_padded_size(size, quantizable) for size in sizes)
        if (k, n) == sizes:
            continue
        forward = aligned_forward_of(layer)
        if reason := obstacle(layer, readers.get(layer)):
            result.left[name] = reason
        elif planned is not None and frozenset(sizes) not in planned:
            result.left[name] = "the plan changes none of its matmuls"
        elif quantizable:
            make_quantizable(layer, sizes, (k, n))
            result.changed[name] = (sizes, (k, n))
        elif forward:
            forward.contiguous &= contiguous
            result.left[name] = "it is aligned already"
        else:
            AlignedForward(layer, contiguous).attach()
            result.changed[name] = (sizes, (k, n))
    return result


def _padded_size(size: int, quantizable: bool = False) -> int:
    """Round a size that does not fill 16 bytes. Autocast can make any weight a 16-bit one."""
    return rounded(size) if size % (16 if quantizable else 8) else size


def _planned_features(plan: Mapping[Signature, Treatment]) -> Iterator[frozenset[int]]:
    """Yield the sizes of each weight whose matmul, or a gradient's, the plan pads or rewrites."""
    for signature, treatment in plan.items():
        for dims in ((1, 2), (0, 2)):  # the third size counts the tokens
            changes = treatment.form != "padded" or any(treatment.padding[dim] for dim in dims)
            if signature.batch is None and changes:
                yield frozenset(signature.shape[dim] for dim in dims)
