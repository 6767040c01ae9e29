"""Audit the steps of a model: compile each, rank its losses, and try `align` on it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from msgspec.structs import replace

from .._torch import compiling
from ..compile.targets import Target
from ..cost.counts import CountedKernel
from ..cost.price.rates import Rates
from ..gate.schema.audits import AuditedMatmul, AuditedStep, CodeChange, Findings
from ..production.alignment.aligning import align
from ..production.plans import plan_file
from ..run.compiled import Recipe
from ..run.run import Run
from ..timing.lock import GpuLock
from ..timing.timer import Timer
from ..values.calls import Call
from . import auditing
from .error_summary import summarize_error
from .inputs import weights
from .inputs.subject import StepCall, Subject
from .ranking import gains, kernels, layer_sizes
from .ranking.sizes import KnownSizes
from .search import plan_search
from .search.whole_model import Progress

_IDLE_TOKENS = 4096  # assumed for layers that the inputs do not reach


class _StepResult(NamedTuple):
    step: AuditedStep
    findings: Findings
    kernels: Sequence[CountedKernel]
    rates: Rates
    compiled_us: float  # the time of what was compiled, with each repeated layer once


class ModelAudit:
    """The audit of one model. With no timer, every time is an estimate."""

    def __init__(
        self,
        subject: Subject,
        target: Target,
        timer: Timer | None,
        progress: Progress,
        baselines: Path | None,
        rates: Rates | None = None,
    ) -> None:
        self._subject, self._target, self._timer, self._progress = subject, target, timer, progress
        self._baselines, self._rates = baselines, rates
        self._head_sizes: set[int] = set()
        self._notes = list(subject.notes)

    def run(self, shards: int) -> Findings:
        """Audit every step. The model may be left aligned."""
        subject = self._subject
        results = [self._audit_step(call) for call in subject.steps()]
        steps = self._try_align(results)
        matmuls, rates = list(results[0].kernels), results[0].rates
        for stack in self._idle_stacks(results[0].kernels):
            self._notes.append(f"{stack} does not run on these inputs, so only its sizes count")
            if idle := list(self._estimate_stack(stack, rates)):
                name = f"linear layers of {stack} on {_IDLE_TOKENS} tokens"
                steps.append(gains.rank_step(name, idle, rates, self._known_sizes()))
                matmuls += idle
        compiled, layers = len(subject.repeats), sum(subject.repeats.values())
        if layers > compiled:
            scaled = ", so the times of whole steps are scaled" if self._timer else ""
            self._notes.append(f"compiled {compiled} of {layers} layers: the rest repeat{scaled}")
        findings = replace(
            _merge([each.findings for each in results]),
            subject=subject.title,
            steps=tuple(steps),
            notes=tuple(dict.fromkeys(self._notes)),
        )
        return layer_sizes.add_layers(
            findings, matmuls, rates, shards, subject.matrices, subject.config_keys
        )

    def _known_sizes(self) -> KnownSizes:
        subject = self._subject
        return KnownSizes(
            frozenset(size for each in subject.matrices for size in each.features),
            frozenset(n for model in subject.models for n in weights.embedding_lengths(model)),
            frozenset(self._head_sizes),
            subject.config_keys,
        )

    @contextlib.contextmanager
    def _compile(self, step: StepCall) -> Iterator[Run]:
        lock = self._timer.lock if self._timer else GpuLock()
        # Inductor's own random numbers, as in the compile that will follow the plan.
        config = {"fallback_random": False}
        recipe = Recipe(
            step.fn, self._target, lock, config, baselines=self._baselines, notes=self._notes
        )
        with torch.set_grad_enabled(step.backward), compiling.COMPILE_FX.wrap(self._record_heads):
            run = Run(recipe, Call(step.fn, step.args, step.kwargs, step.backward))
        with contextlib.closing(run):
            if run.has_meta or self._timer:
                step.output = run.first().output
            yield run

    def _record_heads(self, real: Callable[..., Any], gm: Any, *args: Any, **kwargs: Any) -> Any:
        """Record the head sizes in Dynamo's graph. Later, attention has padded the odd ones."""
        for node in gm.graph.nodes:
            if node.target is F.scaled_dot_product_attention:
                size = node.all_input_nodes[0].meta["example_value"].shape[-1]
                if isinstance(size, int):
                    self._head_sizes.add(size)
        return real(gm, *args, **kwargs)

    def _repeat_kernels(self, compiled: Sequence[CountedKernel]) -> list[CountedKernel]:
        """Count each kernel of the shortened model as often as the whole model runs it."""
        repeats_of = self._subject.repeats_of
        return [replace(each, calls=each.calls * repeats_of(each.module)) for each in compiled]

    def _repeat_row(self, row: AuditedMatmul, compiled: Sequence[CountedKernel]) -> AuditedMatmul:
        own = kernels.kernels_of_row(row, compiled)
        repeats = _ratio(sum(self._subject.repeats_of(each.module) for each in own), len(own))
        return replace(row, count=round(row.count * repeats))

    def _audit_step(self, call: StepCall) -> _StepResult:
        self._progress(f"compiling the {call.name}")
        with self._compile(call) as run:
            compiled, rates, notes = auditing.estimate_kernels(run, self._rates)
            findings = auditing.audit_matmuls(run, self._timer, self._progress)
            measured_us = self._measure(run)
        estimated_us = kernels.total_us(compiled)
        scale = _ratio(measured_us, estimated_us) if measured_us else 1.0
        counted = [
            replace(each, estimated_us=scale * each.estimated_us)
            for each in self._repeat_kernels(compiled)
        ]
        rows = [self._repeat_row(row, compiled) for row in findings.matmuls]
        step = gains.rank_step(call.name, counted, rates, self._known_sizes(), rows, notes)
        step = replace(
            step, basis="measured" if measured_us else "estimated", device=findings.gpu or rates.gpu
        )
        if findings.step:
            repeats = _ratio(_kept_gain_us(rows), _kept_gain_us(findings.matmuls))
            step = gains.add_remedy(step, gains.plan_remedy(repeats * findings.step.gain_us))
        if self._timer:
            ranked = tuple(sorted(rows, key=lambda row: -row.gain_us))
        else:
            ranked = kernels.price_rows(rows, counted, rates)
        findings = replace(findings, matmuls=ranked)
        return _StepResult(step, findings, counted, rates, measured_us or estimated_us)

    def _measure(self, run: Run) -> float | None:
        if self._timer is None:
            return None
        try:
            with plan_search.untimed_if_out_of_memory():
                measurement = self._timer.measure(run)
            if measurement.disturbance:
                raise plan_search.Untimed(measurement.disturbance)
        except plan_search.Untimed as why:
            self._notes.append(f"a step could not be timed: {why}")
            return None
        return measurement.median_us

    def _try_align(self, results: Sequence[_StepResult]) -> list[AuditedStep]:
        """Compile the aligned model to see what `align` gains, since it has costs of its own."""
        steps = [each.step for each in results]
        if not any(gain.name == kernels.MISALIGNED for step in steps for gain in step.gains):
            return steps
        try:
            changed = [align(model).changed for model in self._subject.models]
            if any(changed):
                for index, call in enumerate(self._subject.steps()):
                    steps[index] = self._compare_aligned(call, results[index])
        except Exception as error:  # the audit of the unaligned model is still valid
            self._notes.append(f"{gains.ALIGN} fails on it: {summarize_error(error)}")
        return steps

    def _compare_aligned(self, call: StepCall, before: _StepResult) -> AuditedStep:
        """Return the step with `align` among its remedies, or with a note that it does not help."""
        self._progress(f"compiling the {call.name}, aligned")
        with self._compile(call) as run:
            compiled = auditing.estimate_kernels(run, self._rates)[0]
            measured_us = self._measure(run)
        step = before.step
        if (step.basis == "measured") != bool(measured_us):
            return step
        if measured_us:
            odd = [each for each in before.kernels if each.odd_size]
            repeats = _ratio(kernels.total_us(odd), sum(each.estimated_us for each in odd))
            gain_us = repeats * (before.compiled_us - measured_us)
        else:
            gain_us = step.time_us - kernels.total_us(self._repeat_kernels(compiled))
        if gain_us < gains.MIN_SHARE * step.time_us and step.gains:
            note = f"{gains.ALIGN} was tried, and does not make the {step.name} faster"
            return replace(step, notes=(*step.notes, note))
        remark = "the checkpoints stay as they are"
        return gains.add_remedy(step, CodeChange(gains.ALIGN, gain_us, bool(measured_us), remark))

    def _idle_stacks(self, step: Sequence[CountedKernel]) -> list[str]:
        """List the stacks of layers that ran no kernel, such as a vision tower on text."""
        stacks = dict.fromkeys(path.rpartition(".")[0] for path in self._subject.repeats)
        return [s for s in stacks if not any(each.module.startswith(f"{s}.") for each in step)]

    def _estimate_stack(self, stack: str, rates: Rates) -> Iterator[CountedKernel]:
        for matrix in self._subject.matrices:
            if matrix.name.startswith(f"{stack}."):
                signature = self._subject.linear_signature(_IDLE_TOKENS, matrix.features)
                yield auditing.estimate_matmul(signature, rates, matrix.name, 1)


def _kept_gain_us(rows: Sequence[AuditedMatmul]) -> float:
    return sum(row.gain_us for row in rows if not row.dropped)


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 1.0


def _merge(steps: Sequence[Findings]) -> Findings:
    """Merge the findings of several steps into one table and one plan."""
    plans, plan = [each.plan for each in steps if each.plan], None
    if len(plans) == len(steps):
        entries = {key: entry for each in plans for key, entry in each.treatments.items()}
        plan = plan_file.of(entries, plans[0].gpu, plans[0].torch)
    return replace(
        steps[0],
        matmuls=tuple(row for each in steps for row in each.matmuls),
        others=sum(each.others for each in steps),
        plan=plan,
        unsettled=next((each.unsettled for each in steps if each.unsettled), None),
    )
