"""Run a script in this process, and end the process with the result once its step is warm."""

import os
import random
import runpy
import sys
import textwrap
import traceback
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch

from ..compile import targets
from ..compile.program import Program, running
from ..errors import CannotTell
from ..timing.lock import GpuLock
from .request import Exchange, ScriptRequest
from .steps import StepWatcher

_LAUNCHERS = (__name__, runpy.__name__, "pytest_padmm.simulate.simulation", "contextlib")


def run_until_warm(request: ScriptRequest, exchange: Exchange) -> NoReturn:
    target = targets.target(request.target)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    with running(target, GpuLock(), request.cluster, is_script=True) as program:
        program.meter.allocations.is_from_start = True
        watcher = StepWatcher(program, exchange)
        try:
            with watcher.watching(), program.meter.recording(), program.meter.in_step():
                status = _run(request, program)
                watcher.check()
        except CannotTell as error:
            _print_traceback(cause := error.__cause__ or error)
            hint = f"{'we' if target.is_real_gpu else 'the simulated GPU'} cannot tell {error.what}"
            failure = f"raised {type(cause).__name__}; {hint}"
        except BaseException as error:
            _print_traceback(error)
            message = textwrap.shorten(str(error).strip().partition("\n")[0], 200)
            failure = f"raised {type(error).__name__}{message and ': '}{message}"
        else:
            failure = f"exited with status {status}" if status else "ended"
            failure += f" before its step was warm, {watcher.progress}"
            failure += "" if status else watcher.why_no_step
        watcher.stop(failure)


def _print_traceback(error: BaseException) -> None:
    """Print an error as `python` would, from the script's first frame on."""
    start = error.__traceback__
    while start and start.tb_next and start.tb_frame.f_globals.get("__name__") in _LAUNCHERS:
        start = start.tb_next
    traceback.print_exception(type(error), error, start)


def _run(request: ScriptRequest, program: Program) -> int:
    """Run the script as `python` would, and return its exit status."""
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
        if exit.code is None or isinstance(exit.code, int):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    return 0
