"""Run a script on the GPU with nothing of the package, and time some steps for each line of stdin.

    python benchmarks/script_timer.py ANSWERS_FIFO SCRIPT ARGS...

The line `time` is answered with the time of a step, and `profile` with that of its kernels.
"""

import os
import runpy
import sys
import time

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_STEPS, TIMED_STEPS, PROFILED_STEPS = 10, 20, 5


def steps(answers):
    """Yield at the end of each step."""
    yield from range(WARM_STEPS)
    answer = 0.0
    while True:
        print(answer, file=answers, flush=True)
        request = sys.stdin.readline().strip()
        if not request:
            os._exit(0)
        yield from range(2)
        torch.cuda.synchronize()
        if request == "time":
            started = time.perf_counter()
            yield from range(TIMED_STEPS)
            torch.cuda.synchronize()
            answer = 1e6 * (time.perf_counter() - started) / TIMED_STEPS
            continue
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            yield from range(PROFILED_STEPS)
            torch.cuda.synchronize()
        kernels = (each for each in profile.events() if each.device_type.name == "CUDA")
        answer = sum(each.device_time for each in kernels) / PROFILED_STEPS


def main():
    with open(sys.argv[1], "w") as answers:
        sys.argv = sys.argv[2:]
        ends = steps(answers)
        register_optimizer_step_post_hook(lambda *_: next(ends) and None)
        if "generate" in sys.argv[0]:
            from transformers import StoppingCriteriaList

            real = StoppingCriteriaList.__call__
            StoppingCriteriaList.__call__ = lambda *a, **kw: (next(ends), real(*a, **kw))[1]
        sys.path.insert(0, os.getcwd())
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
