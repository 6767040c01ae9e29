"""Audit a run, or a list of shapes."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch

from ..compile import gpu_timer
from ..compile.gpu_rates import rates_on
from ..compile.targets import Target
from ..cost.counts import CountedKernel
from ..cost.price.rates import Rates
from ..cost.trace import op_calls
from ..errors import TorchChangedError
from ..gate.schema.audits import FORMAT, AuditedMatmul, AuditedStep, Findings, Timed, Tried
from ..matmuls.records import Matmul
from ..production.plans import plan_file
from ..report import audits as words
from ..rules.plans import Treatment
from ..rules.signature import Signature
from ..run.compiled import Recipe
from ..run.run import Run
from ..timing.lock import GpuLock
from ..timing.timer import Timer
from ..values.calls import Call
from .ranking import gains, kernels, summary
from .ranking.sizes import KnownSizes
from .rows import decided_row, distinct, misalignment, source_of
from .search import plan_search, whole_model

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Audit:
    findings: Findings
    run: Run

    @property
    def matmuls(self) -> tuple[AuditedMatmul, ...]:
        """The distinct misaligned matmuls, by time to gain."""
        return self.findings.matmuls

    def assert_regret_at_most(self, factor: float) -> None:
        """Fail if a matmul's whole interval shows a plan more than `factor` times as fast.

        A plan that did not help the whole function does not count.
        """
        __tracebackhide__ = True
        if not factor >= 1:
            raise ValueError(f"the regret is a factor of at least 1, such as 1.1; got {factor}")
        if not (self.matmuls or self.findings.others):
            raise AssertionError("the run has no matmul, so there is no regret to check")
        if why := self.findings.unsettled:
            self.run.cannot_tell(f"which plans help the whole function: {why}")
            return
        real = (each.interval for each in self.matmuls if each.interval and not each.dropped)
        if any(low > factor for low, _ in real):
            raise AssertionError(f"a matmul's regret is over {factor:g}\n{self}")
        if any(each.interval is None for each in self.matmuls):
            self.run.cannot_tell("the regret of a matmul that was not timed")

    def save(self, file: str | os.PathLike[str]) -> None:
        if self.findings.plan is None:
            raise ValueError(f"there is no plan: {self.findings.unsettled or 'nothing was timed'}")
        plan_file.write(Path(file), self.findings.plan)

    def __str__(self) -> str:
        return "\n".join(words.lines(self.findings))


def audit_run(run: Run, progress: Progress = lambda text: None) -> Audit:
    """Time the hopeful plans for each misaligned matmul, then the best on the whole function."""
    if not isinstance(run, Run):
        raise TypeError(f"expected what `inductor` returns, got {type(run).__name__}")
    timer = gpu_timer.timer(run.target.device, run.lock) if run.target.is_real_gpu else None
    findings = of_run(run, timer, progress)
    if timer is None:
        estimated, rates, notes = kernels_of_run(run)
        step = AuditedStep("step", 0, "estimated", rates.gpu, notes=tuple(notes))
        steps = (gains.ranked(step, estimated, rates, KnownSizes()),)
        priced = kernels.priced(findings.matmuls, estimated, rates)
        findings = msgspec.structs.replace(findings, matmuls=priced, steps=steps)
    return Audit(findings, run)


def of_run(run: Run, timer: Timer | None, progress: Progress) -> Findings:
    every = distinct(run.called_matmuls)
    odd = [each for each in every if any(each.misalignment) and min(each.shape) > 0]
    others = len(every) - len(odd)
    if timer is None:
        return _findings(timer, list(map(decided_row, odd)), others)

    why = "neither Inductor nor a plan pads this kind of matmul"
    unplanned = [decided_row(each) for each in odd if not each.can_be_padded]
    unplanned = [msgspec.structs.replace(row, skipped=why) for row in unplanned]
    odd = [each for each in odd if each.can_be_padded]
    found, rates = {}, rates_on(run.target, run.recipe.baselines)
    for number, matmul in enumerate(odd, 1):
        progress(f"[{number}/{len(odd)}] {matmul.signature}")
        found[matmul.signature] = plan_search.search(
            matmul, timer, rates, run.config, time.perf_counter()
        )
    present = {
        each.signature: each.treatment for each in odd if not plan_search.leaks_strides(each)
    }
    changes = {key: best for key, row in found.items() if (best := row.treatment)}
    gains_us = {key: row.gain_us for key, row in found.items()}
    fallbacks = {key: second for key, row in found.items() if (second := _fallback(row))}
    try:
        with plan_search.within_memory():
            kept, step = whole_model.settle(
                run, timer, present, changes, gains_us, fallbacks, progress
            )
    except plan_search.Untimed as error:
        findings = _findings(timer, [*found.values(), *unplanned], others)
        return msgspec.structs.replace(findings, plan=None, unsettled=str(error))
    rows = [
        msgspec.structs.replace(
            row,
            best=fallbacks[key] if key in kept and kept[key] != changes[key] else row.best,
            dropped=key in changes and key not in kept,
        )
        for key, row in found.items()
    ]
    return _findings(timer, rows + unplanned, others, {**present, **kept}, step)


def _fallback(row: AuditedMatmul) -> Tried | None:
    """Another form may cost more in its graph than alone, as a transposed result can to read.

    Only the best plan is timed over the range of a dynamic size.
    """
    if not row.best or row.best.form == "padded" or row.range:
        return None
    return next((each for each in plan_search.winners(row.tried) if each.form == "padded"), None)


def of_shapes(
    rows: Sequence[AuditedMatmul],
    target: Target,
    rates: Rates,
    timer: Timer | None,
    progress: Progress,
) -> Findings:
    """Audit bare matmuls. Each is taken to be inside a graph, where padded strides need no copy."""
    odd = [row for row in rows if any(misalignment(row.signature))]
    found, treatments = [], {}
    for number, row in enumerate(odd, 1):
        progress(f"[{number}/{len(odd)}] {row.signature}")
        try:
            if timer:
                started = time.perf_counter()
                with plan_search.within_memory():
                    matmul = _compiled_alone(row, target, timer.lock)
                row = plan_search.search(matmul, timer, rates, {}, started)
                if row.interval:
                    treatments[matmul.signature] = row.treatment or matmul.treatment
        except plan_search.Untimed as why:
            row = msgspec.structs.replace(row, skipped=str(why))
        found.append(row)
    return _findings(timer, found, len(rows) - len(odd), treatments)


def with_table_step(
    findings: Findings, rows: Sequence[AuditedMatmul], title: str, rates: Rates, shards: int
) -> Findings:
    """Add all rows as one step, whose time is estimated."""
    matmuls = [estimated_matmul(row.signature, rates, row.source, row.count) for row in rows]
    step = AuditedStep("matmuls of the table", 0, "estimated", rates.gpu)
    found = findings.matmuls
    step = gains.ranked(step, matmuls, rates, KnownSizes(), found)
    if findings.gpu:
        step = gains.with_remedies(step, [summary.plan_remedy(sum(row.gain_us for row in found))])
    else:
        found = kernels.priced(found, matmuls, rates)
    findings = msgspec.structs.replace(findings, matmuls=found, subject=title, steps=(step,))
    return summary.with_layers(findings, matmuls, rates, shards)


def kernels_of_run(run: Run) -> tuple[list[CountedKernel], Rates, list[str]]:
    """Return the run's priced kernels, their rates, and notes on what the estimate leaves out."""
    try:
        cost = run.cost if run.compiler.meter.works else None
        why = "the rest needs a GPU, or a simulated one"
    except TorchChangedError as error:  # which must not cost a GPU's timings
        cost, why = None, str(error)
    if cost is None:
        rates = rates_on(run.target, run.recipe.baselines)
        matmuls = [
            estimated_matmul(each.signature, rates, source_of(each).rpartition("/")[2], each.calls)
            for each in run.called_matmuls
            if min(each.shape) > 0
        ]
        return matmuls, rates, [f"only matmuls count: {why}"]
    notes = list(cost.caveats)
    for kind, stalls in (("graph break", cost.graph_breaks), ("host sync", cost.host_syncs)):
        if stalls:
            first = ", ".join(filter(None, (stalls[0].reason, stalls[0].source)))
            notes.append(f"a {kind} leaves the GPU waiting, which the time leaves out: {first}")
    return kernels.placed(cost.kernels), cost.rates, notes


def estimated_matmul(signature: Signature, rates: Rates, module: str, calls: int) -> CountedKernel:
    return kernels.of_signature(signature, rates, op_calls.tf32()[0], module=module, calls=calls)


def _compiled_alone(row: AuditedMatmul, target: Target, lock: GpuLock) -> Matmul:
    """Compile the row's matmul, to learn what Inductor decides for it."""
    (m, k, n), dtype, layouts, batch = row.signature
    sizes = [(*([] if batch is None else [batch]), *size) for size in ((m, k), (k, n))]
    operands = tuple(
        torch.empty_strided(
            *plan_search.dense(size, order), dtype=getattr(torch, dtype), device=target.device
        ).normal_()
        for size, order in zip(sizes, layouts, strict=True)
    )
    fn = torch.mm if batch is None else torch.bmm
    with contextlib.closing(Run(Recipe(fn, target, lock), Call(fn, operands, {}, False))) as run:
        if not run.matmuls:
            raise plan_search.Untimed("Inductor does not lower it as a matmul")
        return replace(run.matmuls[0], source=row.source, exposed=False, calls=row.count)


def _findings(
    timer: Timer | None,
    rows: list[AuditedMatmul],
    others: int,
    choices: dict[Signature, Treatment] | None = None,
    step: Timed | None = None,
) -> Findings:
    gpu = timer.gpu_name if timer else None
    version = str(torch.__version__)
    plan = plan_file.of(choices or {}, gpu, version) if gpu else None
    ranked = tuple(sorted(rows, key=lambda row: -row.gain_us))
    return Findings(FORMAT, gpu, version, ranked, others, step, plan)
