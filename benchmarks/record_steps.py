"""Compile whole steps on a real GPU, and store what a simulation of it is held to.

Usage: python benchmarks/record_steps.py FOLDER [--only PATTERN] [--processes N] [--seconds N]

Each step of tests/whole_models.py and tests/model_changes.py gets a file with its facts, timed
decisions, kernel time, peak memory, kernels and code. Steps compile side by side, and take turns
only at timings. Other work on the GPU is brief then, and each kernel's median leaves it out.
"""

import argparse
import contextlib
import functools
import gc
import json
import multiprocessing
import os
import re
import statistics
import sys
import time
import traceback
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which ends forking
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
sys.path[:0] = [str(ROOT := Path(__file__).parents[1]), str(ROOT / "tests")]

import model_changes
import torch
import whole_models

from pytest_padmm.compile.targets import target
from pytest_padmm.run.compiled import Recipe
from pytest_padmm.run.run import Run
from pytest_padmm.timing import meters
from pytest_padmm.timing.first_look import first_look
from pytest_padmm.timing.l2_flush import L2Flush
from pytest_padmm.timing.lock import GpuLock, Use
from pytest_padmm.values.calls import Call

STEPS = whole_models.STEPS | model_changes.STEPS
CALLS = 5


class TimingLock(GpuLock):
    """A lock under which only timings wait for each other."""

    def holding(self, use):
        return super().holding(use if use is Use.ALONE else Use.NONE)


@functools.cache
def start_profiler():
    """Start the profiler outside the lock, since its first use takes seconds."""
    with meters.profiling():
        torch.ones(1, device="cuda").item()


def measured(run, lock):
    device = run.target.device
    run(), run(), start_profiler()
    peak_bytes = first_look(run, device).peak_bytes
    flush = L2Flush(device, cold_l2=True, rest_s=0.005)
    with lock.holding(Use.ALONE):
        try:
            calls = meters.trace(flush, [run] * CALLS)
        except meters.LostRecords:
            calls = meters.trace(flush, [run] * CALLS)
    usual = statistics.mode(map(len, calls))
    kernels = [
        [each[0].name, statistics.median(kernel.duration_ns for kernel in each) / 1000]
        for each in zip(*(call for call in calls if len(call) == usual), strict=True)
    ]
    total = round(sum(time_us for _, time_us in kernels), 1)
    return {"kernel_us": total, "peak_bytes": peak_bytes, "kernels": kernels}


def record(folder, name):
    lock, found, started = TimingLock(folder / "gpu.lock"), {}, time.monotonic()
    try:
        fn, kwargs, options = STEPS[name]("cuda")
        backward, config = options.pop("backward", False), options.pop("config", {})
        recipe = Recipe(fn, target("cuda"), lock, config, compile_options=options)
        with contextlib.closing(Run(recipe, Call(fn, (), kwargs, backward))) as run:
            found = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
            found |= whole_models.facts(run)
            found["timings"] = {whole_models.key(m): m.timings for m in run.matmuls if m.timings}
            found["code"] = [graph.code for graph in run.graphs]
            found |= measured(run, lock)
    except Exception:
        found["error"] = traceback.format_exc()
    (folder / f"{name}.json").write_text(json.dumps(found))
    outcome = found["error"].splitlines()[-1][:200] if "error" in found else found["kernel_us"]
    return f"{name}, {time.monotonic() - started:.0f} s: {outcome}"


def record_and_release(folder, name):
    line = record(folder, name)
    gc.collect()
    torch.cuda.empty_cache()
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=3600)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + args.seconds
    # The slowest go first, and those that no target names last.
    first = sorted(whole_models.SIXTEEN, key=lambda name: ("inference" in name, "_vl" not in name))
    every = dict.fromkeys([*first, *model_changes.STEPS, *STEPS])
    names = [name for name in every if re.search(args.only, name)]
    with multiprocessing.get_context("fork").Pool(args.processes) as pool:
        lines = pool.imap_unordered(functools.partial(record_and_release, args.folder), names)
        for _ in names:
            print(lines.next(max(0, deadline - time.monotonic())), flush=True)


if __name__ == "__main__":
    main()
