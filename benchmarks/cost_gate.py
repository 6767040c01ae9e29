"""Judge the cost estimate and the cost check by the H100's stored timings, with no GPU.

Usage: python benchmarks/cost_gate.py [PATTERN] [--cache FOLDER] [--messages]

The H100's side is tests/data/h100_steps.json, so this needs the torch and the transformers that
recorded it. Each step is compiled on sm_90 as a test would compile it, with none of the H100's
timings replayed. That takes about half an hour; `--cache` keeps each step's counts, so that other
rates or another comparison are judged in seconds. Empty the folder after a change to the counting.
"""

import argparse
import contextlib
import functools
import gc
import re
import statistics
import sys
import time
from pathlib import Path

sys.path[:0] = [str(ROOT := Path(__file__).parents[1]), str(ROOT / "tests")]

import model_changes
import msgspec
import whole_models

from pytest_padmm.compile.targets import target
from pytest_padmm.cost.counts import CountedStep, Counts
from pytest_padmm.cost.price import estimate
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.price.step import Cost
from pytest_padmm.gate.compare.cost import COST, record
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.report.findings import cost_text
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.run.compiled import Recipe
from pytest_padmm.run.run import Run
from pytest_padmm.timing.lock import GpuLock
from pytest_padmm.values.calls import Call

STEPS = whole_models.STEPS | model_changes.STEPS
RATES = rates_for(GPUS["sm_90"])
CONTEXT = Context("1", threshold=3, torches=("", ""))
LEAST_US, MOST_ERROR, MOST_MEDIAN_ERROR = 1000, 0.15, 0.07
HARMLESS, HARMFUL, MOST_OVERHEAD = 0.01, 0.05, 0.1


class Counted(msgspec.Struct):
    counts: Counts
    compile_s: float
    check_s: float  # CPU time, as the compile's is


def compiled(name):
    fn, kwargs, options = STEPS[name]("meta")
    return Run(
        Recipe(fn, target("sm_90"), GpuLock()),
        Call(fn, (), kwargs, options["backward"] if options else False),
    )


def checked(run):
    gc.collect()  # or the garbage of a hundred compiles may fall to this check
    started = time.process_time()
    counts = run.cost.counts
    finding(counts, counts)
    return Counted(counts, run.compile_s, time.process_time() - started)


@functools.cache
def counted(name, cache):
    path = cache and cache / f"{name}.json"
    if path and path.exists():
        return msgspec.json.decode(path.read_bytes(), type=Counted)
    with contextlib.closing(compiled(name)) as run:
        found = checked(run)
    if path:
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(found))
    return found


def recorded(counts):
    return record(Cost(CountedStep(counts, counts), RATES), "sm_90")


def finding(before, now):
    stored = COST.storable(recorded(before))
    (found,) = cost_text.findings(stored, recorded(now), CONTEXT)
    return found


def measured_us(name):
    return whole_models.h100()["steps"].get(name, {}).get("kernel_us")


def measured_change(change):
    """Return the relative change. A step timed on another H100 has its base's time there too."""
    steps = whole_models.h100()["steps"]
    before, after = (steps.get(name) for name in (change.before, change.after))
    if not (before and after):
        return None
    was, now = (a.get("before_us", b["kernel_us"]) for a, b in [(after, before), (before, after)])
    return now / was - 1


def judge_estimates(names, count):
    errors = {}
    print(f"{'step':30} {'H100 us':>8} {'estimate':>8} {'error':>7}")
    for name in names:
        real, estimated = measured_us(name), estimate.total_us(count(name).counts.kernels, RATES)
        error, remark = estimated / real - 1, "under 1 ms"
        if real >= LEAST_US:
            errors[name], remark = abs(error), "MISS" if abs(error) > MOST_ERROR else ""
        print(f"{name:30} {real:8.0f} {estimated:8.0f} {error:+7.1%} {remark}")
    if not errors:
        return 0
    within = sum(each <= MOST_ERROR for each in errors.values())
    median = statistics.median(errors.values())
    print(f"{within} of {len(errors)} within {MOST_ERROR:.0%}, median {median:.1%}")
    return len(errors) - within + (median > MOST_MEDIAN_ERROR)


def judge_changes(changes, count, messages):
    """Count the wrong verdicts. A change that was not timed is judged by its intent."""
    misses = timed = 0
    print(f"{'change':38} {'H100':>8} {'estimate':>8}")
    for change in changes:
        sides = (change.before, change.after)
        before, now = (count(name).counts for name in sides)
        found, real = finding(before, now), measured_change(change)
        was, is_now = (estimate.total_us(each.kernels, RATES) for each in (before, now))
        fault = _fault(change, found, real)
        timed, misses = timed + (real is not None), misses + bool(fault)
        shown = "untimed" if real is None else f"{real:+.1%}"
        colour = "red" if found.is_regression else "green"
        print(
            f"{change.name:38} {shown:>8} {is_now / was - 1:+8.1%} {colour:5} {fault}", flush=True
        )
        if found.message and (messages or fault):
            print(*(f"    {line}" for line in found.message.splitlines()), sep="\n")
    print(f"{len(changes) - misses} of {len(changes)} judged rightly; {timed} were timed\n")
    return misses


def _fault(change, found, real):
    stalls = change.stalls
    harmful = stalls or (change.cause if real is None else real >= HARMFUL)
    harmless = not stalls and (not change.cause if real is None else real < HARMLESS)
    if not found.is_regression:
        return "MISS: it should be red" if harmful else ""
    if harmless:
        return "MISS: it should be green"
    first = re.split(r"\n(?! {10})", found.message)[1]
    is_right = not change.cause or re.search(change.cause, first, re.DOTALL)
    return "" if is_right else f"MISS: the first cause should match {change.cause}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--cache", type=Path, metavar="FOLDER")
    parser.add_argument("--messages", action="store_true", help="show what each check says")
    args = parser.parse_args()
    if not whole_models.is_as_recorded("llama"):
        parser.error(f"the H100 ran {whole_models.h100()['versions']}: install those")
    chosen, seen = re.compile(args.pattern).search, {}

    def count(name):
        return seen.setdefault(name, counted(name, args.cache))

    misses = judge_estimates(list(filter(chosen, whole_models.SIXTEEN)), count)
    changes = [each for each in model_changes.CHANGES if chosen(each.name)]
    misses += judge_changes(changes, count, args.messages)
    if not seen:
        parser.error(f"no step or change matches {args.pattern}")
    shares = [each.check_s / each.compile_s for each in seen.values()]
    print(f"the check adds {statistics.median(shares):.1%} to a compile, at most {max(shares):.1%}")
    return bool(misses) or max(shares) > MOST_OVERHEAD


if __name__ == "__main__":
    sys.exit(main())
