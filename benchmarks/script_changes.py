"""Judge changes to four programs with no GPU, beside their times on one.

    NANOGPT=CLONE python benchmarks/script_changes.py --measure FILE     on a GPU
    NANOGPT=CLONE python benchmarks/script_changes.py [--cache FOLDER]   anywhere

A change that costs 5% of the step must be red with the right first cause. One that costs under 1%
of both the step and its kernels, and adds no stall, must not be red.
"""

import argparse
import concurrent.futures
import contextlib
import json
import os
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import step_programs
import torch
from step_programs import CHANGES, SCRIPTS, before_padding
from tabulate import tabulate

from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.price.step import Cost
from pytest_padmm.gate.compare.cost import record
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.report.findings import cost_text
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.script.process import run_script
from pytest_padmm.script.request import ScriptRequest

MEASURED = ROOT / "tests" / "data" / "script_steps.json"
ROUNDS, THRESHOLD = 7, 3.0
# The programs of a wave fit on the GPU together.
WAVES = (("nanogpt", "generate"), ("trainer", "lightning"))
TRACED = (*SCRIPTS, "generate_no_cuda_graphs", "lightning_pageable", "trainer_eager")


def counted(name, target):
    """Return a program's counts, and the seconds and gigabytes that its process took."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        script, *argv = step_programs.set_up(name, Path(folder))
        started = time.monotonic()
        result = run_script(ScriptRequest(script, tuple(argv), target), lambda text: None)
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    return result.counted, time.monotonic() - started, gigabytes


class Timed:
    """A program that waits between its steps until it is asked for a time."""

    def __init__(self, name, folder):
        (folder := folder / name).mkdir()
        os.mkfifo(fifo := folder / "answers")
        command = [sys.executable, ROOT / "benchmarks" / "script_timer.py", fifo]
        command += step_programs.set_up(name, folder)
        self.output, self.fifo = folder / "output", fifo
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=output, stderr=output, text=True
            )

    def ask(self, request=None):
        if request is None:
            self.answers = self.fifo.open()
        elif self.process.poll() is None:
            print(request, file=self.process.stdin, flush=True)
        answer = self.answers.readline()
        if not answer and request is None:
            print(self.output.read_text()[-1500:])
        return round(float(answer or "nan"), 1)


def time_wave(programs):
    with tempfile.TemporaryDirectory() as folder:
        names = [name for name, change in CHANGES.items() if change.program in programs]
        running = {name: Timed(name, Path(folder)) for name in names}
        with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(Timed.ask, running.values()))
        rounds = [{name: each.ask("time") for name, each in running.items()} for _ in range(ROUNDS)]
        times = {
            name: {"step_us": [each[name] for each in rounds], "kernels_us": timed.ask("profile")}
            for name, timed in running.items()
        }
        for timed in running.values():
            timed.process.kill()
            timed.process.wait()
    return times


def measure(path):
    import transformers

    found = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    found |= {"transformers": transformers.__version__, "times": {}, "facts": {}}
    for programs in WAVES:
        found["times"] |= time_wave(programs)
        path.write_text(json.dumps(found, indent=1))
    with concurrent.futures.ProcessPoolExecutor(len(TRACED)) as pool:
        for name, future in {name: pool.submit(counted, name, "cuda") for name in TRACED}.items():
            if future.exception():
                print(name, future.exception())
            else:
                found["facts"][name] = step_programs.facts(future.result()[0].counts)
    path.write_text(json.dumps(found, indent=1) + "\n")


def judge(cache):
    measured, rates = json.loads(MEASURED.read_text()), rates_for(GPUS["h200"])
    costs, rows, misses = {}, [], []
    for name, change in CHANGES.items():
        if not (path := cache / f"{name}.pickle").exists():
            path.write_bytes(pickle.dumps(counted(name, "sm_90")))
        step, seconds, gigabytes = pickle.loads(path.read_bytes())
        cost = costs[name] = Cost(step, rates)
        facts = step_programs.facts(step.counts)
        if before_padding(facts) != before_padding(measured["facts"].get(name, facts)):
            misses.append(f"{name} has another trace than on the GPU")
        before, now = (measured["times"][each] for each in (change.program, name))
        real = min(now["step_us"]) / min(before["step_us"]) - 1
        kernels = now["kernels_us"] / before["kernels_us"] - 1
        sides = (record(each, "sm_90") for each in (costs[change.program], cost))
        (finding,) = cost_text.findings(*sides, Context("1", THRESHOLD, ("", "")))
        first_cause = re.split(r"\n(?= {0,8}[-+])", finding.message + "\n+")[1]
        is_named = change.cause and re.search(change.cause, first_cause)
        if real >= 0.05 and not (finding.is_regression and is_named):
            misses.append(f"{name} costs {real:.1%}: {finding.message or finding.status}")
        if max(real, kernels) < 0.01 and finding.is_regression and "a new " not in finding.message:
            misses.append(f"{name} is harmless: {finding.message}")
        estimated = cost.step_us / costs[change.program].step_us - 1
        rows.append(
            [name, min(now["step_us"]), round(cost.step_us), f"{real:+.1%}", f"{kernels:+.1%}"]
        )
        rows[-1] += [f"{estimated:+.1%}", finding.status, round(seconds), round(gigabytes, 1)]
    headers = [
        "change",
        "step us",
        "estimated",
        "step",
        "kernels",
        "estimated",
        "verdict",
        "s",
        "GB",
    ]
    print(f"{measured['gpu']}, torch {measured['torch']}\n{tabulate(rows, headers)}")
    print(f"{len(misses)} misses", *misses, sep="\n")
    return bool(misses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", type=Path, metavar="FILE")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="keep the simulated counts")
    args = parser.parse_args()
    if not step_programs.NANOGPT:
        parser.error("set NANOGPT to a clone of karpathy/nanoGPT")
    if args.measure:
        return measure(args.measure)
    with tempfile.TemporaryDirectory() as scratch:
        return judge(args.cache or Path(scratch))


if __name__ == "__main__":
    sys.exit(main())
