"""Audit a model or a table on the GPU if there is one, and else on a simulated GPU."""

import contextlib
import dataclasses
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from ..compile import benchmarking, gpu_timer
from ..compile.gpu_rates import rates_on
from ..compile.targets import target, unmet_need
from ..errors import CannotTell, CompileError, TorchChangedError, UsageError
from ..gate.schema.audits import AuditedMatmul, Findings
from ..rules.gpus import GPUS
from ..simulate import autocast
from ..timing.lock import GpuLock, lock_file
from ..timing.timer import Timer
from . import auditing
from .inputs import hf_steps, user_function
from .inputs.subject import Subject
from .model_audit import ModelAudit
from .ranking import summary

_META, _CPU = torch.device("meta"), torch.device("cpu")


class Auditor:
    """`simulated` names a GPU to estimate for, even beside a real one. `plans` needs timings."""

    def __init__(
        self,
        simulated: str | None,
        plans: bool,
        shards: int,
        progress: auditing.Progress,
        baselines: Path | None = None,
    ) -> None:
        self._gpu, self._plans = simulated or "sm_90", plans
        self._shards, self._progress, self._baselines = shards, progress, baselines
        self._timer: Timer | None = None
        if need := f"{simulated} is simulated" if simulated else unmet_need("cuda"):
            self._simulate(need)
        else:
            self._target = target("cuda")
            self._timer = gpu_timer.timer(
                self._target.device, GpuLock(lock_file(self._target.device))
            )

    def table(self, rows: Sequence[AuditedMatmul], title: str) -> Findings:
        rates = rates_on(self._target, self._baselines)
        with self._sharing():
            found = auditing.of_shapes(rows, self._target, rates, self._timer, self._progress)
        return auditing.with_table_step(found, rows, title, rates, self._shards)

    def transformer(self, name: str, options: hf_steps.HfOptions) -> Findings:
        device = self._target.device if self._timer else None
        if device is None:
            self._require_simulation()
        with _quiet():
            subject = hf_steps.subject(name, options, device)
            why = subject.obstacle
            try:
                if not why:
                    return self._audited(subject)
            except (UsageError, TorchChangedError):
                raise
            except Exception as error:  # a model's own code raises many kinds
                why = f"its step fails with {type(error).__name__}: {summary.first_line(error)}"
        if not (rows := hf_steps.linear_layers(subject, options)):
            raise UsageError(f"it has no linear layer, and {why}")
        findings = self.table(rows, subject.title)
        step = replace(
            findings.steps[0], name=f"linear layers on {rows[0].signature.shape[0]} tokens"
        )
        notes = (*findings.notes, *subject.notes, f"only its linear layers count, since {why}")
        return replace(findings, steps=(step, *findings.steps[1:]), notes=notes)

    def function(self, name: str, backward: bool) -> Findings:
        model = self._made(name)
        has_values = not model.is_meta
        if self._timer and has_values:
            return self._audited(user_function.subject(name, model, backward, self._target.device))
        self._simulate("the model is on the meta device")
        if has_values and unmet_need(self._gpu):
            return self._audited(user_function.subject(name, model, backward, _CPU))
        self._require_simulation()
        try:
            return self._audited(user_function.subject(name, model, backward, _META))
        except (CannotTell, CompileError, RuntimeError):
            if not has_values:
                raise
        self._progress("it does not run on the meta device, so it gets its own weights on the CPU")
        return self._audited(user_function.subject(name, self._made(name), backward, _CPU))

    def _made(self, name: str) -> user_function.UsersModel:
        """With no GPU, torch would disable a `torch.autocast` that decorates a function."""
        with contextlib.nullcontext() if self._timer else autocast.made_as_on(GPUS[self._gpu]):
            return user_function.made(name)

    def _audited(self, subject: Subject) -> Findings:
        with self._sharing():
            audit = ModelAudit(subject, self._target, self._timer, self._progress, self._baselines)
            return audit.findings(self._shards)

    def _sharing(self) -> contextlib.AbstractContextManager[object]:
        return benchmarking.sharing(self._timer.lock if self._timer else GpuLock())

    def _require_simulation(self) -> None:
        if need := unmet_need(self._gpu):
            raise UsageError(f"a model with no weights needs a simulated GPU, and {need}")

    def _simulate(self, why: str) -> None:
        if self._plans:
            raise UsageError(f"a plan comes from timings, and {why}")
        self._timer = None
        self._target = target(self._gpu)
        if unmet_need(self._gpu):
            self._target = dataclasses.replace(target("cpu"), lowers=False)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Without the warnings and logs of libraries, on code that is not the user's."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
