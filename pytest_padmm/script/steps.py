"""Split what the meter records into a script's steps, and end the process when one is warm."""

import functools
import os
import pickle
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import torch

from .._torch import dynamo, private
from ..compile.program import Program, StepCalls
from ..cost.counts import Counts
from ..cost.trace.warm_up import MOST_CALLS
from ..source_lines import LIBRARIES, is_user_file
from .boundaries import MOST_STEPS_OF_ONE, Captures, ModelCalls, OptimizerSteps
from .request import Exchange

# A script's warm step may not be its last kind of step. Its source says whether to wait for more.
_MAY_TRAIN = re.compile(rb"\boptim\b|[oO]ptimizer|\.backward\(|\.fit\(|Trainer")
_MAY_CAPTURE = re.compile(rb"cuda\.graph\(|CUDAGraph\(|make_graphed_callables|CudaGraphModule")
_MOST_STEPS_BEFORE_CAPTURE = 24  # torch's manual warms up for 3 steps, or for 11 with DDP
_NO_OPTIMIZER = "no optimizer stepped, so a step lasts from one call of {} to the next"


class StepWatcher:
    def __init__(self, program: Program, exchange: Exchange) -> None:
        self._program, self._meter, self._exchange = program, program.meter, exchange
        self._optimizers, self._files = OptimizerSteps(self._forget_inference), set[str]()
        self._captures = Captures(self._optimizers, self._start_again)
        self._pid, self._training = os.getpid(), StepCalls(program.meter, start=0)
        self._start_again()
        program.meter.before_action = self.check

    def watching(self) -> private.Patch:
        return private.together(self._optimizers.watching(), self._captures.watching())

    @property
    def progress(self) -> str:
        return f"after {self._steps} of the 2 to {MOST_CALLS} steps that this takes"

    @property
    def why_no_step(self) -> str:
        """What the first step was waiting for, to follow `progress`."""
        if self._steps:
            return ""
        if awaited := self._optimizers.awaited:
            return (
                f": its {awaited[0]} never stepped. A step waits for each optimizer, until another "
                f"has taken {MOST_STEPS_OF_ONE} steps"
            )
        return (
            ": it stepped no optimizer, and called no module or compiled function on the GPU three "
            "times. Processes that it starts are not followed"
        )

    def check(self) -> None:
        """End the process on an error too, since the meter and the script may swallow one."""
        try:
            self._check()
        except Exception as error:
            traceback.print_exc()
            self._exchange.result.unlink(missing_ok=True)
            self.stop(f"raised {type(error).__name__} while it was counted")

    def stop(self, failure: str) -> NoReturn:
        """End the process. `failure` is the reason to give if there is no result."""
        self._exchange.failure.write_text(failure)
        _exit()

    def _start_again(self) -> None:
        """Forget the steps so far. Those before a CUDA graph's capture only warm it up."""
        self._meter.take()
        self._training.restart()
        self._model_calls = ModelCalls(self._meter, self._files)
        self._warm_model: object = None
        self._is_replayed = False
        for result in (self._exchange.result, self._exchange.inference_result):
            result.unlink(missing_ok=True)
        self._report(0)

    def _forget_inference(self) -> None:
        if self._warm_model is not None:
            self._start_again()

    def _check(self) -> None:
        if os.getpid() != self._pid:
            return self._check_forked()
        if self._captures.is_capturing:
            return None
        if self._optimizers.has_step_ended():
            self._end_training_step()
        model = self._model_calls.note_action()
        if model is not None and not self._optimizers.exist:
            self._begin_model_call(model)
        return None

    def _check_forked(self) -> None:
        """Record nothing in a data loader's worker, and refuse a process that trains."""
        self._meter.take()
        if self._optimizers.has_step_ended():
            self._exchange.failure.write_text(
                "trains in a process that it started, which is not followed: start the ranks with "
                "torch.multiprocessing.spawn, or read torchrun's variables"
            )
            os.kill(self._pid, signal.SIGKILL)
            _exit()

    def _end_training_step(self) -> None:
        step, actions, batch = self._training, self._meter.take(), self._model_calls.take_batch()
        if step.warm_up.is_done:
            self._report(self._steps + 1)
        else:
            step.add_call(actions)
            step.batch = batch or step.batch  # the replay of a CUDA graph calls no model
            self._report(len(step.warm_up.calls))
            if not step.warm_up.is_done:
                return
            self._write(step, self._exchange.result)
        self._exit_unless_capture_may_follow()

    def _begin_model_call(self, model: object) -> None:
        if model is self._warm_model:
            self._meter.take()
            self._report(self._steps + 1)
        elif self._warm_model is None and (step := self._model_calls.ended_step(model)):
            self._report(len(step.warm_up.calls))
            if step.warm_up.is_done:
                self._warm_model = model
                kernels = step.warm_up.calls[-1].counts.kernels
                trains_by_hand = any(each.phase == "backward" for each in kernels)
                is_final = trains_by_hand or not self._may_train()
                path = self._exchange.result if is_final else self._exchange.inference_result
                self._write(step, path, _NO_OPTIMIZER.format(_name(model)))
        if model is self._warm_model and self._exchange.result.exists():
            self._exit_unless_capture_may_follow()

    def _may_train(self) -> bool:
        main = str(getattr(sys.modules["__main__"], "__file__", ""))
        own = (each for each in self._files if not each.startswith(LIBRARIES))
        return any(_mentions(_MAY_TRAIN, each) for each in (main, *own))

    def _exit_unless_capture_may_follow(self) -> None:
        may_capture = any(_mentions(_MAY_CAPTURE, each) for each in self._files)
        if self._is_replayed or not may_capture or self._steps >= _MOST_STEPS_BEFORE_CAPTURE:
            _exit()

    def _report(self, steps: int) -> None:
        self._steps = steps
        self._exchange.progress.write_text(self.progress)

    def _write(self, step: StepCalls, path: Path, *notes: str) -> None:
        result = self._program.result(step)
        self._is_replayed = _replays_every_matmul(result.counted.counts)
        path.write_bytes(pickle.dumps(result._replace(notes=[*result.notes, *notes])))


def _replays_every_matmul(counts: Counts) -> bool:
    launched = (counts.kernels[each.number] for each in counts.events if each.kind == "launch")
    has_replay = any(each.kind == "replayed" for each in counts.events)
    return has_replay and not any(each.flops for each in launched)


def _name(model: object) -> str:
    if isinstance(model, torch.cuda.CUDAGraph):
        return "a CUDA graph"
    return str(getattr(model, "__name__", type(dynamo.uncompiled(model)).__name__))


@functools.cache
def _mentions(pattern: re.Pattern[bytes], file: str) -> bool:
    return (
        is_user_file(file)
        and os.path.isfile(file)
        and bool(pattern.search(Path(file).read_bytes()))
    )


def _exit() -> NoReturn:
    """End the process. Unwinding would run the script's own clean-up, such as a last save."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(0)
