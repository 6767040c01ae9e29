"""Audit a table of matmuls that come with no model."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

import torch
from msgspec.structs import replace

from ..compile.targets import Target
from ..cost.price.rates import Rates
from ..gate.schema.audits import AuditedMatmul, Findings
from ..matmuls.records import Matmul
from ..run.compiled import Recipe
from ..run.run import Run
from ..timing.lock import GpuLock
from ..timing.timer import Timer
from ..values.calls import Call
from .auditing import estimate_matmul, make_findings
from .ranking import gains, kernels, layer_sizes
from .ranking.sizes import KnownSizes
from .rows import misalignment
from .search import plan_search
from .search.whole_model import Progress


def audit_rows(
    rows: Sequence[AuditedMatmul],
    target: Target,
    rates: Rates,
    timer: Timer | None,
    progress: Progress,
) -> Findings:
    """Audit each matmul alone, as if it were inside a graph, where padded strides need no copy."""
    misaligned = [row for row in rows if any(misalignment(row.signature))]
    others = len(rows) - len(misaligned)
    if timer is None:
        return make_findings(None, misaligned, others)
    audited, choices = [], {}
    for number, row in enumerate(misaligned, 1):
        progress(f"[{number}/{len(misaligned)}] {row.signature}")
        started = time.perf_counter()
        try:
            with plan_search.untimed_if_out_of_memory():
                matmul = _compile_alone(row, target, timer.lock)
            row = plan_search.search(matmul, timer, rates, {}, started)
            if row.interval:
                choices[matmul.signature] = row.treatment or matmul.treatment
        except plan_search.Untimed as why:
            row = replace(row, skipped=str(why))
        audited.append(row)
    return make_findings(timer, audited, others, choices)


def add_step(
    findings: Findings, rows: Sequence[AuditedMatmul], name: str, rates: Rates, shards: int
) -> Findings:
    """Add all rows as one step, whose time is estimated."""
    matmuls = [estimate_matmul(row.signature, rates, row.source, row.count) for row in rows]
    audited = findings.matmuls
    step = gains.rank_step(
        name, matmuls, rates, KnownSizes(), audited, gains.calibration_note(rates)
    )
    if findings.gpu:
        step = gains.add_remedy(step, gains.plan_remedy(sum(row.gain_us for row in audited)))
    else:
        audited = kernels.price_rows(audited, matmuls, rates)
    findings = replace(findings, matmuls=audited, steps=(step,))
    return layer_sizes.add_layers(findings, matmuls, rates, shards)


def _compile_alone(row: AuditedMatmul, target: Target, lock: GpuLock) -> Matmul:
    """Compile the row's matmul, to learn what Inductor decides for it."""
    dtype = getattr(torch, row.dtype)
    operands = tuple(
        torch.empty_strided(each.size, each.stride, dtype=dtype, device=target.device).normal_()
        for each in kernels.dense_operands(row.signature)
    )
    fn = torch.mm if row.batch is None else torch.bmm
    with contextlib.closing(Run(Recipe(fn, target, lock), Call(fn, operands, {}, False))) as run:
        if not run.matmuls:
            raise plan_search.Untimed("Inductor does not lower it as a matmul")
        matmul = run.matmuls[0]
    return dataclasses.replace(matmul, source=row.source, exposed=False, calls=row.count)
