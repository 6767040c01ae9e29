"""Put the answer on an audit: its steps with their gains, and its layers' sizes."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from ...cost.counts import CountedKernel
from ...cost.price.rates import Rates
from ...gate.schema.audits import AuditedStep, CodeChange, Findings
from ...rules.rounding import rounded
from . import gains, layer_sizes
from .layer_sizes import WeightMatrix
from .sizes import KnownSizes


def plan_remedy(gain_us: float) -> CodeChange:
    code = 'torch.compile(model, backend=pytest_padmm.pinned("plan.json"))'
    return CodeChange(code, gain_us, True, "after --save plan.json")


def with_layers(
    findings: Findings,
    step: Sequence[CountedKernel],
    rates: Rates,
    shards: int,
    matrices: Sequence[WeightMatrix] = (),
    known: KnownSizes = KnownSizes(),  # noqa: B008
) -> Findings:
    """With several shards, the matmuls of one of them become one more step."""
    layers = layer_sizes.table(matrices or layer_sizes.of_kernels(step), shards)
    findings = replace(findings, layers=layers, shards=shards)
    if shards == 1 or not (matmuls := list(layer_sizes.sharded(step, layers, rates))):
        return findings
    whole = {part: n for each in layers for part, n in zip(each.shard, each.features, strict=True)}
    shard = AuditedStep(f"linear layers on one of {shards} GPUs", 0, "estimated", rates.gpu)
    shard = gains.ranked(shard, matmuls, rates, KnownSizes(frozenset(whole)))
    found, remedies = [], []
    for gain in shard.gains:
        if gain.size:
            size = whole.get(gain.size, gain.size)
            better = rounded(gain.size) * (shards if size != gain.size else 1)
            why = gain.why + f": it is {size} on {shards} GPUs" * (size != gain.size)
            found.append(replace(gain, why=why, advice=f"use {better}"))
            code = f"{known.settings.get(size, 'width')} = {better}"
            remedies.append(CodeChange(code, gain.gain_us, remark=f"in place of {size}"))
    shard = replace(shard, gains=tuple(found), remedies=tuple(remedies), notes=())
    return replace(findings, steps=(*findings.steps, shard))


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # Dynamo has the cause in a later line, and so has a line that ends in a colon.
    causes = re.findall(r"\bgot \w+Error\((.+)\)", str(error)) or lines[1:] * lines[0].endswith(":")
    return f"{lines[0].rstrip(':')}: {causes[0]}"[:400] if causes else lines[0][:400]
