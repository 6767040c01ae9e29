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
from ..rules.operands import dtype_name
from ..rules.signature import Signature
from ..run.compiled import Recipe
from ..run.run import Run
from ..timing.lock import GpuLock
from ..timing.timer import Timer
from ..values.calls import Call
from . import auditing
from .inputs import weights
from .inputs.subject import StepCall, Subject
from .ranking import gains, kernels, summary
from .ranking.sizes import KnownSizes
from .search import plan_search

_IDLE_TOKENS = 4096


class _Seen(NamedTuple):
    """One step, as its audit found it."""

    step: AuditedStep
    findings: Findings
    kernels: Sequence[CountedKernel]
    rates: Rates
    compiled_us: float  # the time of what was compiled, with each repeated layer once


class ModelAudit:
    """With no timer, every time is an estimate."""

    def __init__(
        self,
        subject: Subject,
        target: Target,
        timer: Timer | None,
        progress: auditing.Progress,
        baselines: Path | None,
    ) -> None:
        self._subject, self._target, self._timer, self._progress = subject, target, timer, progress
        self._baselines = baselines
        self._heads: set[int] = set()
        self._notes = list(subject.notes)

    def findings(self, shards: int) -> Findings:
        """It leaves the model aligned."""
        seen = [self._audited(call) for call in self._subject.steps()]
        steps, first = self._with_align(seen), seen[0]
        matmuls = list(first.kernels)
        for stack in self._idle_stacks(first.kernels):
            self._notes.append(f"{stack} does not run on these inputs, so only its sizes count")
            idle = list(self._matmuls_of(stack, first.rates))
            name = f"linear layers of {stack} on {_IDLE_TOKENS} tokens"
            step = AuditedStep(name, 0, "estimated", first.rates.gpu)
            steps += [gains.ranked(step, idle, first.rates, self._known)] * bool(idle)
            matmuls += idle
        repeats = self._subject.repeats
        if (layers := sum(repeats.values())) > len(repeats):
            scaled = ", so the times of whole steps are scaled" * bool(self._timer)
            self._notes.append(
                f"compiled {len(repeats)} of {layers} layers: the rest repeat{scaled}"
            )
        findings = replace(
            _merged([each.findings for each in seen]),
            subject=self._subject.title,
            steps=tuple(steps),
            notes=tuple(dict.fromkeys(self._notes)),
        )
        matrices = self._subject.matrices
        return summary.with_layers(findings, matmuls, first.rates, shards, matrices, self._known)

    @property
    def _known(self) -> KnownSizes:
        subject = self._subject
        return KnownSizes(
            frozenset(size for each in subject.matrices for size in each.features),
            frozenset(n for model in subject.models for n in weights.table_lengths(model)),
            frozenset(self._heads),
            subject.settings,
        )

    @contextlib.contextmanager
    def _compiled(self, step: StepCall) -> Iterator[Run]:
        lock = self._timer.lock if self._timer else GpuLock()
        # Inductor's own random numbers, as in the compile that will follow the plan.
        config = {"fallback_random": False}
        recipe = Recipe(
            step.fn, self._target, lock, config, baselines=self._baselines, notes=self._notes
        )
        with torch.set_grad_enabled(step.backward), compiling.COMPILE_FX.wrap(self._note_heads):
            run = Run(recipe, Call(step.fn, step.args, step.kwargs, step.backward))
        with contextlib.closing(run):
            if run.has_meta or self._timer:
                step.output = run.first().output
            yield run

    def _note_heads(self, real: Callable[..., Any], gm: Any, *args: Any, **kwargs: Any) -> Any:
        """Attention pads an odd head inside the op, so only Dynamo's graph has its size."""
        for node in gm.graph.nodes:
            if node.target is F.scaled_dot_product_attention:
                size = node.all_input_nodes[0].meta["example_value"].shape[-1]
                self._heads.update([size] * isinstance(size, int))
        return real(gm, *args, **kwargs)

    def _counted(self, once: Sequence[CountedKernel]) -> list[CountedKernel]:
        stands_for = self._subject.stands_for
        return [replace(each, calls=each.calls * stands_for(each.module)) for each in once]

    def _audited(self, call: StepCall) -> _Seen:
        self._progress(f"compiling the {call.name}")
        with self._compiled(call) as run:
            once, rates, notes = auditing.kernels_of_run(run)
            findings = auditing.of_run(run, self._timer, self._progress)
            measured = self._measured(run)
        estimated = _total_us(once)
        pace = measured / estimated if measured and estimated else 1.0
        counted = [replace(k, estimated_us=pace * k.estimated_us) for k in self._counted(once)]
        rows = [self._recounted(row, once) for row in findings.matmuls]
        basis: Any = "measured" if measured else "estimated"
        step = AuditedStep(call.name, 0, basis, findings.gpu or rates.gpu, notes=tuple(notes))
        step = gains.ranked(step, counted, rates, self._known, rows)
        if self._timer:
            if findings.step:
                pairs = zip(rows, findings.matmuls, strict=True)
                repeats = _ratio([(a.gain_us, b.gain_us) for a, b in pairs if not a.dropped])
                plan = summary.plan_remedy(repeats * findings.step.gain_us)
                step = gains.with_remedies(step, [plan])
            rows.sort(key=lambda row: -row.gain_us)
        else:
            rows = list(kernels.priced(rows, counted, rates))
        findings = replace(findings, matmuls=tuple(rows))
        return _Seen(step, findings, counted, rates, measured or estimated)

    def _measured(self, run: Run) -> float | None:
        if self._timer:
            try:
                with plan_search.within_memory():
                    found = self._timer.measure(run)
                if not found.disturbance:
                    return found.median_us
                raise plan_search.Untimed(found.disturbance)
            except plan_search.Untimed as why:
                self._notes.append(f"a step could not be timed: {why}")
        return None

    def _recounted(self, row: AuditedMatmul, once: Sequence[CountedKernel]) -> AuditedMatmul:
        own = kernels.matching(row, once)
        repeats = _ratio([(self._subject.stands_for(each.module), 1) for each in own])
        return replace(row, count=round(row.count * repeats))

    def _with_align(self, seen: Sequence[_Seen]) -> list[AuditedStep]:
        """`align` has costs of its own, so what it wins comes from compiling the aligned model."""
        steps = [each.step for each in seen]
        if not any(gain.name == gains.MISALIGNED for step in steps for gain in step.gains):
            return steps
        try:
            if sum(len(align(model).changed) for model in self._subject.models):
                for index, call in enumerate(self._subject.steps()):
                    self._progress(f"compiling the {call.name}, aligned")
                    with self._compiled(call) as run:
                        once, measured = auditing.kernels_of_run(run)[0], self._measured(run)
                    steps[index] = self._offering_align(seen[index], once, measured)
        except Exception as error:  # the audit of the model as it is stands
            self._notes.append(f"{gains.ALIGN} fails on it: {summary.first_line(error)}")
        return steps

    def _offering_align(
        self, before: _Seen, once: Sequence[CountedKernel], measured: float | None
    ) -> AuditedStep:
        step = before.step
        if (step.basis == "measured") != bool(measured):
            return step
        if measured:
            odd = [each for each in before.kernels if each.odd_size]
            repeats = _ratio([(each.calls * each.estimated_us, each.estimated_us) for each in odd])
            won = repeats * (before.compiled_us - measured)
        else:
            won = step.time_us - _total_us(self._counted(once))
        if won < gains.LEAST_SHARE * step.time_us and step.gains:
            note = f"{gains.ALIGN} was tried, and does not make the {step.name} faster"
            return replace(step, notes=(*step.notes, note))
        remedy = CodeChange(gains.ALIGN, won, bool(measured), "the checkpoints stay as they are")
        return gains.with_remedies(step, [remedy])

    def _idle_stacks(self, step: Sequence[CountedKernel]) -> list[str]:
        """Such as a vision tower, where the inputs are text."""
        stacks = dict.fromkeys(path.rpartition(".")[0] for path in self._subject.repeats)
        ran = {s for s in stacks for each in step if each.module.startswith(f"{s}.")}
        return [stack for stack in stacks if stack not in ran]

    def _matmuls_of(self, stack: str, rates: Rates) -> Iterator[CountedKernel]:
        dtype = dtype_name(next(self._subject.models[0].parameters()).dtype)
        for name, features, *_ in self._subject.matrices:
            if name.startswith(f"{stack}."):
                signature = Signature(
                    (_IDLE_TOKENS, *features), dtype, ("contiguous", "transposed")
                )
                yield auditing.estimated_matmul(signature, rates, name, 1)


def _total_us(step: Sequence[CountedKernel]) -> float:
    return sum(each.calls * each.estimated_us for each in step)


def _ratio(pairs: Sequence[tuple[float, float]]) -> float:
    """Of the sum of the first numbers to that of the second, or 1."""
    below = sum(second for _, second in pairs)
    return sum(first for first, _ in pairs) / below if below else 1.0


def _merged(every: Sequence[Findings]) -> Findings:
    """One table and one plan for all steps."""
    first, plan = every[0], None
    if first.plan and all(each.plan for each in every):
        entries = {key: x for each in every if each.plan for key, x in each.plan.treatments.items()}
        plan = plan_file.of(entries, first.plan.gpu, first.plan.torch)
    return replace(
        first,
        matmuls=tuple(row for each in every for row in each.matmuls),
        others=sum(each.others for each in every),
        plan=plan,
        unsettled=next((each.unsettled for each in every if each.unsettled), None),
    )
