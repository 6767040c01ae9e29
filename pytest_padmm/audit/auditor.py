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
from ..cost.price.rates import Rates, rates_for
from ..errors import CannotTell, CompileError, TorchChangedError, UsageError
from ..gate.schema.audits import AuditedMatmul, Findings
from ..rules.gpus import GPUS, target_named
from ..simulate import autocast
from ..timing.lock import GpuLock, lock_file
from ..timing.timer import Timer
from . import table_audit
from .error_summary import summarize_error
from .inputs import hf_model, hf_steps, user_function
from .inputs.subject import Subject
from .model_audit import ModelAudit
from .search.whole_model import Progress

_META, _CPU = torch.device("meta"), torch.device("cpu")


class Auditor:
    """Chooses the device for an audit, and runs the audit there.

    `simulated` names a GPU to estimate for, even beside a real one. With `needs_plan`, an audit
    that cannot be timed is refused.
    """

    def __init__(
        self,
        simulated: str | None,
        needs_plan: bool,
        shards: int,
        progress: Progress,
        baselines: Path | None = None,
    ) -> None:
        self._gpu, self._needs_plan = target_named(simulated or "sm_90"), needs_plan
        self._shards, self._progress, self._baselines = shards, progress, baselines
        self._timer: Timer | None = None
        if simulated:
            self._simulate(f"{simulated} is simulated")
        elif need := unmet_need("cuda"):
            self._simulate(need)
        else:
            self._target = target("cuda")
            device = self._target.device
            self._timer = gpu_timer.timer(device, GpuLock(lock_file(device)))

    def audit_table(
        self, rows: Sequence[AuditedMatmul], title: str, step: str = "matmuls of the table"
    ) -> Findings:
        rates = self._rates()
        with self._share_gpu():
            found = table_audit.audit_rows(rows, self._target, rates, self._timer, self._progress)
        return table_audit.add_step(replace(found, subject=title), rows, step, rates, self._shards)

    def audit_config(self, name: str, options: hf_steps.HfOptions) -> Findings:
        """Audit a transformers model, or only its linear layers if its step cannot be compiled."""
        device = self._target.device if self._timer else None
        if device is None:
            self._require_simulation()
        with _silence_libraries():
            subject = hf_model.make_subject(name, options, device)
            why = subject.obstacle
            try:
                if not why:
                    return self._audit_model(subject)
            except (UsageError, TorchChangedError):
                raise
            except Exception as error:  # a model's own code raises many kinds
                why = f"its step fails with {type(error).__name__}: {summarize_error(error)}"
        tokens = options.tokens or hf_steps.DEFAULT_TOKENS
        rows = hf_model.linear_layer_rows(subject, tokens)
        if not rows:
            raise UsageError(f"it has no linear layer, and {why}")
        findings = self.audit_table(rows, subject.title, f"linear layers on {tokens} tokens")
        note = f"only its linear layers count, since {why}"
        return replace(findings, notes=(*subject.notes, note))

    def audit_function(self, name: str, backward: bool) -> Findings:
        """Audit the model that `module:function` returns."""

        def audit_on(device: torch.device, model: user_function.UserModel) -> Findings:
            return self._audit_model(user_function.make_subject(name, model, backward, device))

        model = self._load_model(name)
        has_values = not model.is_meta
        if self._timer and has_values:
            return audit_on(self._target.device, model)
        self._simulate("the model is on the meta device")
        if has_values and unmet_need(self._gpu):
            return audit_on(_CPU, model)
        self._require_simulation()
        try:
            return audit_on(_META, model)
        except (CannotTell, CompileError, RuntimeError):
            if not has_values:
                raise
        self._progress("it does not run on the meta device, so it gets its own weights on the CPU")
        return audit_on(_CPU, self._load_model(name))

    def _load_model(self, name: str) -> user_function.UserModel:
        # With no GPU, torch would disable a `torch.autocast` that decorates a function.
        with contextlib.nullcontext() if self._timer else autocast.made_as_on(GPUS[self._gpu]):
            return user_function.load_model(name)

    def _audit_model(self, subject: Subject) -> Findings:
        with self._share_gpu():
            audit = ModelAudit(
                subject, self._target, self._timer, self._progress, self._baselines, self._rates()
            )
            return audit.run(self._shards)

    def _rates(self) -> Rates:
        """Return the rates of the GPU that is asked for, even if this torch cannot simulate it."""
        if self._timer:
            return rates_on(self._target, self._baselines)
        return rates_for(GPUS[self._gpu], self._baselines)

    def _share_gpu(self) -> contextlib.AbstractContextManager[object]:
        return benchmarking.sharing(self._timer.lock if self._timer else GpuLock())

    def _require_simulation(self) -> None:
        if need := unmet_need(self._gpu):
            raise UsageError(f"a model with no weights needs a simulated GPU, and {need}")

    def _simulate(self, why: str) -> None:
        if self._needs_plan:
            raise UsageError(f"a plan comes from timings, and {why}")
        self._timer = None
        self._target = target(self._gpu)
        if unmet_need(self._gpu):
            self._target = dataclasses.replace(target("cpu"), lowers=False)


@contextlib.contextmanager
def _silence_libraries() -> Iterator[None]:
    """Hide warnings and logs while code runs that is not the user's."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
