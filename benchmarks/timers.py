"""Measure `gpu_benchmark` beside other timers, and count its right and wrong verdicts.

Usage:
  python benchmarks/timers.py                  each timer compares a matmul with itself
  python benchmarks/timers.py --record FILE    store baselines and readings, to take to another GPU
  python benchmarks/timers.py --against FILE   the same here, and verdicts in both directions
  python benchmarks/timers.py --judge A B      verdicts between two files, with no GPU

Each trial is a fresh process, and they take turns.
"""

import argparse
import multiprocessing
import os
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which ends forking

import msgspec
import scipy.stats  # noqa: F401 (or each process would load it)
import timer_peers
import timer_verdicts


def in_a_process(work, *args):
    """Run the work in a process that is forked before CUDA starts, so it shares only imports."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(work, args)


def recorded(processes):
    readings = [in_a_process(timer_verdicts.readings) for _ in range(processes)]
    gpu, baselines = in_a_process(timer_verdicts.baselines)
    return timer_verdicts.Recording(gpu, baselines, [each for some in readings for each in some])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--record", type=Path, metavar="FILE")
    parser.add_argument("--against", type=Path, metavar="FILE")
    parser.add_argument("--judge", type=Path, nargs=2, metavar="FILE")
    parser.add_argument("--processes", type=int, default=10)
    args = parser.parse_args()
    if args.judge:
        timer_verdicts.report(*map(timer_verdicts.read, args.judge))
    elif args.record or args.against:
        here = recorded(args.processes)
        if args.record:
            args.record.write_bytes(msgspec.json.encode(here))
        if args.against:
            timer_verdicts.report(other := timer_verdicts.read(args.against), here)
            timer_verdicts.under_load(other)
    else:
        timer_peers.report([in_a_process(timer_peers.trial) for _ in range(args.processes)])


if __name__ == "__main__":
    main()
