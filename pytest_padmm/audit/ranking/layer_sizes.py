"""Each layer's sizes on one GPU of several, and the kernels that refuse them."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...cost.counts import CountedKernel, wildcard_indices
from ...cost.price.rates import Rates
from ...gate.schema.audits import LayerSizes
from ...rules import scaled
from . import kernels

# What each kernel needs its widths to be a multiple of. A 16-bit matmul only slows down.
MULTIPLES = {"16-bit": 8, "fp8": scaled.MULTIPLE, "int8": 8, "grouped": 8}


class WeightMatrix(NamedTuple):
    name: str
    features: tuple[int, int]  # in and out
    split: int | None  # which of the two tensor parallelism shares out
    calls: int = 1


def usual_split(features: tuple[int, int], width: int) -> int:
    """As Megatron does: the side that is not the model's width, and else the output."""
    return 0 if features[1] == width != features[0] else 1


def of_kernels(step: Sequence[CountedKernel]) -> list[WeightMatrix]:
    """With no model: the right operands of its matmuls, and their commonest size as its width."""
    found: dict[tuple[int, ...], WeightMatrix] = {}
    counts = collections.Counter[int]()
    # An nn.Linear's comes before that of its input's gradient, which has the sizes swapped.
    for each in sorted(filter(_is_linear, step), key=lambda each: each.layout != "nt"):
        if kernels.has_token_rows(each):
            _, k, n = kernels.signature_of(each).shape
            if each.layout == "nt" or (n, k) not in found:
                calls = each.calls + (found[k, n].calls if (k, n) in found else 0)
                found[k, n] = WeightMatrix(each.module, (k, n), None, calls)
            counts.update({k: 2, n: 1})
    width = max(counts, key=counts.__getitem__, default=0)
    return [each._replace(split=usual_split(each.features, width)) for each in found.values()]


def table(matrices: Iterable[WeightMatrix], shards: int) -> tuple[LayerSizes, ...]:
    """The refused ones first."""
    counts = collections.Counter[tuple[str, tuple[int, int], int | None]]()
    for name, features, split, calls in matrices:
        counts[wildcard_indices(name), features, split] += calls
    rows = []
    for (name, features, split), count in counts.items():
        sides = [(size, shards if side == split else 1) for side, size in enumerate(features)]
        k, n = (-(-size // parts) for size, parts in sides)
        refused = {}
        for kernel, multiple in MULTIPLES.items():
            inputs, outputs = (size + -size % (multiple * parts) for size, parts in sides)
            if (inputs, outputs) != features:
                refused[kernel] = (inputs, outputs)
        rows.append(LayerSizes(name, count, features, (k, n), refused))
    return tuple(sorted(rows, key=lambda row: -len(row.refused)))


def sharded(
    step: Sequence[CountedKernel], layers: Sequence[LayerSizes], rates: Rates
) -> Iterator[CountedKernel]:
    """The step's matmuls with those layers' weights, as one of the GPUs runs them."""
    for kernel in filter(_is_linear, step):
        signature = kernels.signature_of(kernel)
        axes = (1, 2) if kernel.layout[0] == "n" else (0, 2)  # the third counts tokens
        sizes, name = tuple(signature.shape[axis] for axis in axes), wildcard_indices(kernel.module)
        fitting = [each for each in layers if sizes in (each.features, each.features[::-1])]
        if fitting:
            layer = max(fitting, key=lambda each: (each.name == name, each.features == sizes))
            parts = dict(
                zip(axes, layer.shard[:: 1 if layer.features == sizes else -1], strict=True)
            )
            m, k, n = (parts.get(axis, size) for axis, size in enumerate(signature.shape))
            place = {"module": kernel.module, "source": kernel.source, "calls": kernel.calls}
            tf32 = kernel.dtype == "tf32"
            yield kernels.of_signature(signature._replace(shape=(m, k, n)), rates, tf32, **place)


def _is_linear(kernel: CountedKernel) -> bool:
    return kernel.kind == "matmul" and kernel.shape[0] == 1
