"""Run a script in this process, and end the process with the result once its step is warm."""

import os
import pickle
import random
import re
import runpy
import sys
import traceback
from collections.abc import Hashable
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch

from ..compile import targets
from ..compile.program import Program, StepCalls, running
from ..cost.trace.warm_up import MOST_CALLS
from ..errors import CannotTell
from ..timing.lock import GpuLock
from .boundaries import ModelCalls, OptimizerSteps
from .request import Exchange, ScriptRequest

_MAY_TRAIN = re.compile(rb"optim|\.backward\(|\.fit\(|Trainer")


def run_until_warm(request: ScriptRequest, exchange: Exchange) -> NoReturn:
    target = targets.target(request.target)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    with running(target, GpuLock(), request.cluster, is_script=True) as program:
        watcher = _StepWatcher(program, exchange)
        try:
            with watcher.optimizers.watching(), program.meter.recording(), program.meter.in_step():
                ending = _run(request, program)
                watcher.check()
        except CannotTell as error:
            traceback.print_exception(cause := error.__cause__ or error)
            hint = f"{'we' if target.is_real_gpu else 'the simulated GPU'} cannot tell {error.what}"
            exchange.failure.write_text(f"raised {type(cause).__name__}; {hint}")
        except BaseException as error:
            traceback.print_exc()
            exchange.failure.write_text(f"raised {type(error).__name__}")
        else:
            exchange.failure.write_text(f"{ending} before its step was warm, {watcher.progress}")
        _exit()


def _run(request: ScriptRequest, program: Program) -> str:
    """Run the script as `python` would, and say how it ended."""
    sys.argv = [request.program, *request.argv]
    sys.path.insert(
        0, os.getcwd() if request.is_module else str(Path(request.program).resolve().parent)
    )
    try:
        with program.on_target():
            if request.is_module:
                runpy.run_module(request.program, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(os.path.abspath(request.program), run_name="__main__")
    except SystemExit as exit:
        if exit.code:
            if not isinstance(exit.code, int):
                print(exit.code, file=sys.stderr)
            return f"exited with status {exit.code if isinstance(exit.code, int) else 1}"
    return "ended"


class _StepWatcher:
    """Split what the meter records into steps, and write the result when one is warm."""

    def __init__(self, program: Program, exchange: Exchange) -> None:
        self._program, self._meter, self._exchange = program, program.meter, exchange
        self.optimizers, self._model_calls = OptimizerSteps(), ModelCalls(program.meter)
        self._training, self._has_inference_result = StepCalls(program.meter, start=0), False
        self._pid, self._calls = os.getpid(), 0
        program.meter.before_action = self.check
        self._report(0)

    @property
    def progress(self) -> str:
        return f"after {self._calls} of the 2 to {MOST_CALLS} steps that this takes"

    def check(self) -> None:
        """End the process on an error too, since the meter and the script may swallow one."""
        try:
            self._check()
        except Exception as error:
            traceback.print_exc()
            self._exchange.failure.write_text(f"raised {type(error).__name__} while it was counted")
            _exit()

    def _check(self) -> None:
        if os.getpid() != self._pid:  # a data loader's worker
            self._meter.take()
            return
        if self.optimizers.has_step_ended():
            self._training.add_call(self._meter.take())
            # The replay of a CUDA graph calls no model.
            self._training.batch = self._model_calls.take_batch() or self._training.batch
            self._report(len(self._training.warm_up.calls))
            if self._training.warm_up.is_done:
                self._write(self._training, self._exchange.result)
                _exit()
        callee = self._model_calls.note_action()
        if callee is not None and not (self._has_inference_result or self.optimizers.exist):
            self._check_inference(callee)

    def _check_inference(self, callee: Hashable) -> None:
        if step := self._model_calls.ended_step(callee):
            self._report(len(step.warm_up.calls))
            kernels = step.warm_up.calls[-1].counts.kernels
            if step.warm_up.is_done and kernels:
                self._has_inference_result = True
                trains_by_hand = any(each.phase == "backward" for each in kernels)
                if trains_by_hand or not _may_train_later():
                    self._write(step, self._exchange.result)
                    _exit()
                self._write(step, self._exchange.inference_result)

    def _report(self, calls: int) -> None:
        self._calls = calls
        self._exchange.progress.write_text(self.progress)

    def _write(self, step: StepCalls, path: Path) -> None:
        path.write_bytes(pickle.dumps(self._program.result(step)))


def _may_train_later() -> bool:
    """Guess from its text whether the script only evaluates before it makes its optimizer."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return bool(file and _MAY_TRAIN.search(Path(file).read_bytes()))


def _exit() -> NoReturn:
    """End at once. Unwinding would run the script's own clean-up, such as a last save."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(0)
