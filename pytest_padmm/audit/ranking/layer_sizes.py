"""List each layer's sizes under tensor parallelism, and the kernels that refuse them."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...cost.counts import CountedKernel, wildcard_indices
from ...cost.price.rates import Rates
from ...gate.schema.audits import AuditedStep, CodeChange, Findings, LayerSizes
from ...rules import scaled
from ...rules.rounding import round_up, rounded
from . import gains, kernels
from .sizes import KnownSizes

# What each kernel needs its widths to be a multiple of. A 16-bit matmul only slows down.
MULTIPLES = {"16-bit": 8, "fp8": scaled.MULTIPLE, "int8": 8, "grouped": 8}


class WeightMatrix(NamedTuple):
    name: str
    features: tuple[int, int]  # in and out
    split: int | None  # the index of the one that tensor parallelism splits
    calls: int = 1


def usual_split(features: tuple[int, int], width: int) -> int:
    """Split as Megatron does: the side that is not the model's width, or else the output."""
    return 0 if features[1] == width != features[0] else 1


def add_layers(
    findings: Findings,
    step: Sequence[CountedKernel],
    rates: Rates,
    shards: int,
    matrices: Sequence[WeightMatrix] = (),
    config_keys: Mapping[int, str] | None = None,
) -> Findings:
    """Add the table of layers. With several shards, add one shard's matmuls as another step."""
    layers = tabulate_layers(matrices or _infer_matrices(step), shards)
    findings = replace(findings, layers=layers, shards=shards)
    if shards > 1 and (matmuls := list(_shard_matmuls(step, layers, rates))):
        shard = _rank_shard(matmuls, layers, rates, shards, config_keys or {})
        findings = replace(findings, steps=(*findings.steps, shard))
    return findings


def _rank_shard(
    matmuls: Sequence[CountedKernel],
    layers: Sequence[LayerSizes],
    rates: Rates,
    shards: int,
    config_keys: Mapping[int, str],
) -> AuditedStep:
    """Rank one shard's odd widths, with the advice given in the sizes of the whole model."""
    whole = {part: n for each in layers for part, n in zip(each.shard, each.features, strict=True)}
    name = f"linear layers on one of {shards} GPUs"
    step = gains.rank_step(name, matmuls, rates, KnownSizes(frozenset(whole)))
    odd_widths, remedies = [], []
    for gain in step.gains:
        if gain.size:
            size, better, why = whole.get(gain.size, gain.size), rounded(gain.size), gain.why
            if size != gain.size:
                better *= shards
                why += f": it is {size} on {shards} GPUs"
            odd_widths.append(replace(gain, why=why, advice=f"use {better}"))
            code = f"{config_keys.get(size, 'width')} = {better}"
            remedies.append(CodeChange(code, gain.gain_us, remark=f"in place of {size}"))
    return replace(step, gains=tuple(odd_widths), remedies=tuple(remedies), notes=())


def _infer_matrices(step: Sequence[CountedKernel]) -> list[WeightMatrix]:
    """Take the matmuls' right operands for weights, and their commonest size for the width."""
    found: dict[tuple[int, ...], WeightMatrix] = {}
    counts = collections.Counter[int]()
    # An nn.Linear's matmul goes before its input's gradient, which has the sizes swapped.
    for each in sorted(filter(_is_linear, step), key=lambda each: each.layout != "nt"):
        if kernels.has_token_rows(each):
            _, k, n = kernels.signature_of(each).shape
            if each.layout == "nt" or (n, k) not in found:
                calls = each.calls + (found[k, n].calls if (k, n) in found else 0)
                found[k, n] = WeightMatrix(each.module, (k, n), None, calls)
            counts.update({k: 2, n: 1})
    width = max(counts, key=counts.__getitem__, default=0)
    return [each._replace(split=usual_split(each.features, width)) for each in found.values()]


def tabulate_layers(matrices: Iterable[WeightMatrix], shards: int) -> tuple[LayerSizes, ...]:
    """Group equal layers, with those that the most kernels refuse first."""
    counts = collections.Counter[tuple[str, tuple[int, int], int | None]]()
    for name, features, split, calls in matrices:
        counts[wildcard_indices(name), features, split] += calls
    rows = []
    for (name, features, split), count in counts.items():
        sides = [(size, shards if side == split else 1) for side, size in enumerate(features)]
        k, n = (math.ceil(size / parts) for size, parts in sides)
        refused = {}
        for kernel, multiple in MULTIPLES.items():
            inputs, outputs = (round_up(size, multiple * parts) for size, parts in sides)
            if (inputs, outputs) != features:
                refused[kernel] = (inputs, outputs)
        rows.append(LayerSizes(name, count, features, (k, n), refused))
    return tuple(sorted(rows, key=lambda row: -len(row.refused)))


def _shard_matmuls(
    step: Sequence[CountedKernel], layers: Sequence[LayerSizes], rates: Rates
) -> Iterator[CountedKernel]:
    """Yield the step's matmuls with those layers' weights, at the sizes that one GPU runs."""
    for kernel in filter(_is_linear, step):
        signature = kernels.signature_of(kernel)
        axes = (1, 2) if kernel.layout[0] == "n" else (0, 2)  # the third counts tokens
        sizes, name = tuple(signature.shape[axis] for axis in axes), wildcard_indices(kernel.module)
        fitting = [each for each in layers if sizes in (each.features, each.features[::-1])]
        if fitting:
            layer = max(fitting, key=lambda each: (each.name == name, each.features == sizes))
            shard = layer.shard if layer.features == sizes else layer.shard[::-1]
            parts = dict(zip(axes, shard, strict=True))
            m, k, n = (parts.get(axis, size) for axis, size in enumerate(signature.shape))
            place = {"module": kernel.module, "source": kernel.source, "calls": kernel.calls}
            tf32 = kernel.dtype == "tf32"
            yield kernels.kernel_for_signature(
                signature._replace(shape=(m, k, n)), rates, tf32, **place
            )


def _is_linear(kernel: CountedKernel) -> bool:
    """Return whether a matmul may be a layer's. An outer product, as of rotary angles, is not."""
    return kernel.kind == "matmul" and kernel.shape[0] == 1 and kernel.shape[2] > 1
