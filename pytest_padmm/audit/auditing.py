"""Audit one compiled run: list its misaligned matmuls, and search for a plan on a GPU."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace

from ..compile import gpu_timer
from ..compile.gpu_rates import rates_on
from ..cost.counts import CountedKernel
from ..cost.price.rates import Rates
from ..cost.trace import op_calls
from ..errors import TorchChangedError
from ..gate.schema.audits import FORMAT, AuditedMatmul, Findings, Timed, Tried
from ..production.plans import plan_file
from ..report import audits as audit_report
from ..rules.signature import Signature
from ..run.run import Run
from ..run.step_run import StepRun
from ..timing.timer import Timer
from .ranking import gains, kernels, waiting
from .ranking.sizes import KnownSizes
from .rows import decided_row, merge_duplicates
from .search import plan_search, whole_model
from .search.whole_model import Choices, Progress


@dataclass(frozen=True)
class Audit:
    findings: Findings
    run: Run

    @property
    def matmuls(self) -> tuple[AuditedMatmul, ...]:
        """The distinct misaligned matmuls, with the largest gain first."""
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
        intervals = (row.interval for row in self.matmuls if row.interval and not row.dropped)
        if any(low > factor for low, _ in intervals):
            raise AssertionError(f"a matmul's regret is over {factor:g}\n{self}")
        if any(row.interval is None for row in self.matmuls):
            self.run.cannot_tell("the regret of a matmul that was not timed")

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the plan, for `pinned` to follow."""
        if self.findings.plan is None:
            raise ValueError(f"there is no plan: {self.findings.unsettled or 'nothing was timed'}")
        plan_file.write(Path(file), self.findings.plan)

    def __str__(self) -> str:
        return "\n".join(audit_report.lines(self.findings))


def audit_run(run: Run, progress: Progress = lambda text: None) -> Audit:
    """Time candidate plans for each misaligned matmul, then the best on the whole function.

    With no GPU, nothing is timed and the losses are estimated.
    """
    if not isinstance(run, Run):
        raise TypeError(f"expected what `inductor` returns, got {type(run).__name__}")
    if not run.target.is_real_gpu or isinstance(run, StepRun):
        return Audit(estimate_run(run), run)
    return Audit(audit_matmuls(run, gpu_timer.timer(run.target.device, run.lock), progress), run)


def estimate_run(run: Run) -> Findings:
    """Audit a run with no timing."""
    findings = audit_matmuls(run, None, lambda text: None)
    estimated, rates, notes = estimate_kernels(run)
    step = gains.rank_step("step", estimated, rates, KnownSizes(), notes=notes)
    if run.target.has_cost:
        step = waiting.add_timeline(step, run.cost)
    rows = kernels.price_rows(findings.matmuls, estimated, rates)
    return replace(findings, matmuls=rows, steps=(step,))


def audit_matmuls(run: Run, timer: Timer | None, progress: Progress) -> Findings:
    """List a run's misaligned matmuls. With a timer, also find the plan that speeds it up."""
    distinct = merge_duplicates(run.called_matmuls)
    misaligned = [each for each in distinct if any(each.misalignment) and min(each.shape) > 0]
    others = len(distinct) - len(misaligned)
    if timer is None:
        return make_findings(timer, map(decided_row, misaligned), others)

    why = "neither Inductor nor a plan pads this kind of matmul"
    skipped = [replace(decided_row(m), skipped=why) for m in misaligned if not m.can_be_padded]
    paddable = [each for each in misaligned if each.can_be_padded]
    rows, rates = {}, rates_on(run.target, run.recipe.baselines)
    for number, matmul in enumerate(paddable, 1):
        progress(f"[{number}/{len(paddable)}] {matmul.signature}")
        started = time.perf_counter()
        rows[matmul.signature] = plan_search.search(matmul, timer, rates, run.config, started)
    current = {m.signature: m.treatment for m in paddable if not plan_search.leaks_strides(m)}
    changes = {key: row.treatment for key, row in rows.items() if row.treatment}
    gains_us = {key: row.gain_us for key, row in rows.items()}
    fallbacks = {key: fallback for key, row in rows.items() if (fallback := _fallback(row))}
    try:
        with plan_search.untimed_if_out_of_memory():
            kept, step = whole_model.confirm_changes(
                run, timer, current, changes, gains_us, fallbacks, progress
            )
    except plan_search.Untimed as error:
        findings = make_findings(timer, [*rows.values(), *skipped], others)
        return replace(findings, plan=None, unsettled=str(error))
    for key, change in changes.items():
        if key not in kept:
            rows[key] = replace(rows[key], dropped=True)
        elif kept[key] != change:
            rows[key] = replace(rows[key], best=fallbacks[key])
    return make_findings(timer, [*rows.values(), *skipped], others, {**current, **kept}, step)


def _fallback(row: AuditedMatmul) -> Tried | None:
    """Return the best padding of a matmul whose best plan has another form.

    Such a form may cost more in its graph than alone, as a transposed result can to read.
    A plan with a range has no fallback, since only the best one is timed over that range.
    """
    if not row.best or row.best.form == "padded" or row.range:
        return None
    return next((each for each in plan_search.winners(row.tried) if each.form == "padded"), None)


def estimate_kernels(
    run: Run, rates: Rates | None = None
) -> tuple[list[CountedKernel], Rates, list[str]]:
    """Return the run's priced kernels, their rates, and notes on what the estimate leaves out.

    `rates` price the matmuls of a run that has no cost of its own.
    """
    try:
        cost = run.cost if run.target.has_cost else None
        why = "the rest needs a GPU, or a simulated one"
    except TorchChangedError as error:  # a GPU's timings are still worth reporting
        cost, why = None, str(error)
    if cost is None:
        rates = rates or rates_on(run.target, run.recipe.baselines)
        matmuls = [
            estimate_matmul(each.signature, rates, each.source.rpartition("/")[2], each.calls)
            for each in run.called_matmuls
            if min(each.shape) > 0
        ]
        return matmuls, rates, [f"only matmuls count: {why}", *gains.calibration_note(rates)]
    notes = list(cost.caveats)
    kinds = {"graph break": cost.graph_breaks, "host sync": cost.host_syncs}
    for kind, stalls in (kinds | {"recompile": cost.recompiles}).items():
        if stalls:
            first = ", ".join(filter(None, (stalls[0].reason, stalls[0].source)))
            notes.append(f"the step has a {kind}: {first}")
    return kernels.assign_modules(cost.kernels), cost.rates, notes


def estimate_matmul(signature: Signature, rates: Rates, module: str, calls: int) -> CountedKernel:
    """Make a matmul's kernel, under torch's current TF32 setting."""
    return kernels.kernel_for_signature(
        signature, rates, op_calls.tf32()[0], module=module, calls=calls
    )


def make_findings(
    timer: Timer | None,
    rows: Iterable[AuditedMatmul],
    others: int,
    choices: Choices | None = None,
    step: Timed | None = None,
) -> Findings:
    """Rank the rows by gain. With a timer, `choices` become the plan."""
    gpu = timer.gpu_name if timer else None
    version = str(torch.__version__)
    plan = plan_file.of(choices or {}, gpu, version) if gpu else None
    ranked = tuple(sorted(rows, key=lambda row: -row.gain_us))
    return Findings(FORMAT, gpu, version, ranked, others, step, plan)
