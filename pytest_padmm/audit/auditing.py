"""Audit a run, or a list of shapes."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch

from ..cost import likely_padding
from ..cost.counts import CountedKernel
from ..cost.rates import Rates, rates_for
from ..errors import TorchChangedError
from ..gate.schema import plans
from ..gate.schema.audits import FORMAT, Audited, AuditedStep, Findings, Timed, Tried
from ..harness import gpu_timer
from ..harness.compiled import Recipe
from ..harness.run import Run
from ..inductor.count import op_calls
from ..inductor.count.gpu import rates_on
from ..inductor.targets import Target
from ..numerics.calls import Call
from ..report import audits as words
from ..rules.gpus import GPUS
from ..rules.plans import Treatment
from ..rules.signature import Signature
from ..timing.lock import GpuLock
from ..timing.timer import Timer
from . import gains, kernels, plan_search, run_matmuls, summary, whole_model
from .run_matmuls import DistinctMatmul
from .shapes_table import Row
from .sizes import KnownSizes

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Audit:
    findings: Findings
    cannot_tell: Callable[[str], None]

    @property
    def matmuls(self) -> tuple[Audited, ...]:
        """The distinct misaligned matmuls, by time to gain."""
        return self.findings.matmuls

    products = matmuls  # the name that it was released with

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
            self.cannot_tell(f"which plans help the whole function: {why}")
            return
        real = (each.interval for each in self.matmuls if each.interval and not each.dropped)
        if any(low > factor for low, _ in real):
            raise AssertionError(f"a matmul's regret is over {factor:g}\n{self}")
        if any(each.interval is None for each in self.matmuls):
            self.cannot_tell("the regret of a matmul that was not timed")

    def save(self, plan_file: str | os.PathLike[str]) -> None:
        if self.findings.plan is None:
            raise ValueError(f"there is no plan: {self.findings.unsettled or 'nothing was timed'}")
        plans.write(Path(plan_file), self.findings.plan)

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
        rows = kernels.priced(findings.matmuls, estimated, rates)
        findings = msgspec.structs.replace(findings, matmuls=rows, steps=steps)
    return Audit(findings, run.cannot_tell)


def of_run(run: Run, timer: Timer | None, progress: Progress) -> Findings:
    every = run_matmuls.grouped(run.matmuls_per_call)
    odd = list(filter(run_matmuls.is_misaligned, every))
    others = len(every) - len(odd)
    if timer is None:
        return _findings(timer, [distinct.untimed() for distinct in odd], others)

    why = "neither Inductor nor a plan pads this kind of matmul"
    unplanned = [each.untimed() for each in odd if not each.can_be_padded]
    unplanned = [msgspec.structs.replace(row, skipped=why) for row in unplanned]
    odd = [each for each in odd if each.can_be_padded]
    found, rates = {}, _rates(run.target)
    for number, distinct in enumerate(odd, 1):
        progress(f"[{number}/{len(odd)}] {distinct.signature}")
        found[distinct.signature] = plan_search.search(
            distinct, timer, rates, run.config, time.perf_counter()
        )
    present = {each.signature: Treatment(each.choice) for each in odd if not each.leaks_strides}
    changes = {key: best for key, row in found.items() if (best := row.treatment)}
    gains_us = {key: row.gain_us for key, row in found.items()}
    seconds = {key: second for key, row in found.items() if (second := _fallback(row))}
    fallbacks = {key: second.treatment for key, second in seconds.items()}
    try:
        with plan_search.within_memory():
            kept, step = whole_model.settle(
                run, timer, present, changes, gains_us, fallbacks, progress
            )
    except plan_search.Untimed as why:
        findings = _findings(timer, [*found.values(), *unplanned], others)
        return msgspec.structs.replace(findings, plan=None, unsettled=str(why))
    rows = [
        msgspec.structs.replace(
            row,
            best=seconds[key] if key in kept and kept[key] != changes[key] else row.best,
            dropped=key in changes and key not in kept,
        )
        for key, row in found.items()
    ]
    return _findings(timer, rows + unplanned, others, {**present, **kept}, step)


def _fallback(row: Audited) -> Tried | None:
    """Another form may cost more in its graph than alone, as a transposed result can to read.

    Only the best plan is timed over the range of a dynamic size.
    """
    if not row.best or row.best.form == "padded" or row.range:
        return None
    return next((each for each in plan_search.winners(row.tried) if each.form == "padded"), None)


def of_shapes(
    rows: Sequence[Row], target: Target, timer: Timer | None, progress: Progress
) -> Findings:
    """Each matmul is taken to be used inside its graph, where padded strides need no copy."""
    odd = [row for row in rows if any(kernels.misalignment(row.signature))]
    found, choices = [], {}
    for number, row in enumerate(odd, 1):
        progress(f"[{number}/{len(odd)}] {row.signature}")
        audited = kernels.unasked(*row)
        try:
            if timer:
                started = time.perf_counter()
                with plan_search.within_memory():
                    distinct = _asked(row, target, timer.lock)
                audited = plan_search.search(distinct, timer, _rates(target), {}, started)
                if audited.interval:
                    choices[distinct.signature] = audited.treatment or Treatment(distinct.choice)
        except plan_search.Untimed as why:
            audited = msgspec.structs.replace(audited, skipped=str(why))
        found.append(audited)
    return _findings(timer, found, len(rows) - len(odd), choices)


def with_table_step(
    findings: Findings, rows: Sequence[Row], title: str, target: Target, shards: int
) -> Findings:
    """All rows count as one step, whose time is estimated."""
    rates = _rates(target)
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
    """With the rates of their estimates, and with what those leave out."""
    try:
        cost = run.cost if run.compiler.meter.works else None
        why = "the rest needs a GPU, or a simulated one"
    except TorchChangedError as error:  # which must not cost a GPU's timings
        cost, why = None, str(error)
    if cost is None:
        rates = _rates(run.target)
        counted = ((m, n) for m, n in run.matmuls_per_call if min(m.shape) > 0)
        matmuls = [
            estimated_matmul(m.signature, rates, m.source.rpartition("/")[2], n) for m, n in counted
        ]
        return matmuls, rates, [f"only matmuls count: {why}"]
    notes = list(cost.unknown)
    for kind, stalls in (("graph break", cost.graph_breaks), ("host sync", cost.host_syncs)):
        if stalls:
            first = ", ".join(filter(None, (stalls[0].reason, stalls[0].source)))
            notes.append(f"a {kind} leaves the GPU waiting, which the time leaves out: {first}")
    is_timed = run.target.is_real_gpu
    decided = [likely_padding.decided(each, cost.rates, is_timed) for each in cost.kernels]
    return kernels.placed(decided), cost.rates, notes


def _rates(target: Target) -> Rates:
    if target.is_real_gpu or target.simulated_gpu:
        return rates_on(target, lambda name: None)
    return rates_for(GPUS["sm_90"])


def estimated_matmul(signature: Signature, rates: Rates, module: str, calls: int) -> CountedKernel:
    tf32 = op_calls.tf32()[0]
    kernel = kernels.of_signature(signature, rates, tf32, module=module, calls=calls)
    return likely_padding.decided(kernel, rates)


def _asked(row: Row, target: Target, lock: GpuLock) -> DistinctMatmul:
    """With what Inductor decides for it."""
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
        matmuls = [replace(each, source=row.source, exposed=False) for each in run.matmuls]
    if not matmuls:
        raise plan_search.Untimed("Inductor does not lower it as a matmul")
    return run_matmuls.grouped([(matmuls[0], row.count)])[0]


def _findings(
    timer: Timer | None,
    rows: list[Audited],
    others: int,
    choices: dict[Signature, Treatment] | None = None,
    step: Timed | None = None,
) -> Findings:
    gpu = timer.gpu_name if timer else None
    version = str(torch.__version__)
    plan = plans.of(choices or {}, gpu, version) if gpu else None
    ranked = tuple(sorted(rows, key=lambda row: -row.gain_us))
    return Findings(FORMAT, gpu, version, ranked, others, step, plan)
