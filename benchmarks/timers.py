"""Measure `gpu_benchmark` beside other timers, and count its right and wrong verdicts.

Usage:
  python benchmarks/timers.py peers          each timer compares a product with itself
  python benchmarks/timers.py record FILE    store baselines, to take to another card
  python benchmarks/timers.py check FILE     false alarms and caught slowdowns against them
  python benchmarks/timers.py loaded FILE    verdicts while another process loads the card

Each trial is a fresh process, and they take turns.
"""

import argparse
import functools
import multiprocessing
import os
from pathlib import Path

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which ends forking

import timer_peers
import timer_verdicts


def in_processes(trial, count):
    """They are forked before CUDA starts, and so share only the imports."""
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return pool.map(trial, range(count), chunksize=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["peers", "record", "check", "loaded"])
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--processes", type=int, default=10)
    args = parser.parse_args()
    if args.command != "peers" and not args.file:
        parser.error(f"{args.command} needs a FILE of baselines")

    if args.command == "peers":
        timer_peers.report(in_processes(timer_peers.trial, args.processes))
    elif args.command == "record":
        timer_verdicts.record(args.file)
    elif args.command == "check":
        trial = functools.partial(timer_verdicts.trial, args.file)
        timer_verdicts.report(in_processes(trial, args.processes))
    else:
        timer_verdicts.under_load(args.file)


if __name__ == "__main__":
    main()
