"""Measure `gpu_benchmark` beside other timers, and count its right and wrong verdicts.

Usage:
  python benchmarks/timers.py                  each timer compares a matmul with itself
  python benchmarks/timers.py --record FILE    store baselines, to take to another GPU
  python benchmarks/timers.py --against FILE   also verdicts against them, idle and under load

Each trial is a fresh process, and they take turns.
"""

import argparse
import multiprocessing
import os
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which ends forking

import timer_peers
import timer_verdicts


def in_a_process(work, *args):
    """Forked from the main thread before CUDA starts, so it shares only the imports."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(work, args)


def trial(baselines):
    return baselines and timer_verdicts.trial(baselines), timer_peers.trial()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--record", type=Path, metavar="FILE")
    parser.add_argument("--against", type=Path, metavar="FILE")
    parser.add_argument("--processes", type=int, default=10)
    args = parser.parse_args()
    if args.record:
        timer_verdicts.record(args.record)
        return

    trials = [in_a_process(trial, args.against) for _ in range(args.processes)]
    verdicts, peers = zip(*trials, strict=True)
    timer_peers.report(peers)
    if args.against:
        timer_verdicts.report(verdicts)
        timer_verdicts.under_load(args.against)


if __name__ == "__main__":
    main()
