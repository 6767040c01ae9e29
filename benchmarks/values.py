"""Check the values of real models, and then plant faults in their compiled code.

Usage: python benchmarks/values.py [NAME ...] [--target cpu|cuda] [--dtype D] [--faults N]

Each model is compiled once for each dtype, with shape padding forced. Right code must pass. Then,
one at a time, a call of a matmul or a convolution in the generated code is corrupted. A fault
counts as beyond rounding if, over the elements of some result that it changes, it moves them 8
times as far as eager or the right code lie from float64, in norm. The others are counted apart.
"""

import argparse
import collections
import contextlib
import random
import sys
import time
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import torch
from torch._inductor.select_algorithm import extern_kernels
from value_models import HIDERS, MODELS, PRETRAINED

from pytest_padmm.compile.targets import target
from pytest_padmm.plugin.checks.deferred import TestProgress
from pytest_padmm.plugin.fixtures.inductor import Inductor
from pytest_padmm.run.value_check import ValueCheck
from pytest_padmm.timing.lock import GpuLock

KERNELS = ("mm", "addmm", "bmm", "convolution")
BEYOND_ROUNDING = 8


def dropped_term(name, args, result):
    a, b = args[-2:]
    if name == "convolution":
        return result.select(1, 0).zero_()
    return result.sub_(a[..., :1] * b[..., :1, :])


def shifted_row(name, args, result):
    return result[..., 1, :].copy_(result[..., 1, :].roll(1, -1))


def wrong_scale(name, args, result):
    return result.mul_(1.25)


def stale_pad(name, args, result):
    """Add one more term to each sum, as if the padding of both operands held old values."""
    a, b = args[-2:]
    if name == "convolution":
        return result[..., -1].add_(result.std())
    return result.add_(a[..., :1].flip(-2) * b[..., :1, :].flip(-1) * 4)


FAULTS = (dropped_term, shifted_row, wrong_scale, stale_pad)


@contextlib.contextmanager
def corrupting(site=None, fault=None):
    """Corrupt the kernel call of that number. Yield a list that gets the name of each call."""
    calls = []

    def wrapped(name, real):
        def call(*args, **kwargs):
            result = real(*args, **kwargs)
            if len(calls) == site and result.shape[-2] > 1:
                fault(name, args, result)
            calls.append(name)
            return result

        return call

    with contextlib.ExitStack() as patches:
        for name in KERNELS:
            real = getattr(extern_kernels, name)
            patches.enter_context(mock.patch.object(extern_kernels, name, wrapped(name, real)))
        yield calls


def size_in_roundings(expected, right, wrong):
    right, wrong, eager = map(expected.results, (right, wrong, expected.eager))
    sizes = [0.0]
    for name, reference in expected.reference.items():
        if not (isinstance(right.get(name), torch.Tensor) and right[name].is_floating_point()):
            continue
        changed = right[name] != wrong[name]
        exact, ours, corrupted, eagers = (
            each.detach()[changed].double()
            for each in (reference, right[name], wrong[name], eager[name])
        )
        last_place = exact * torch.finfo(right[name].dtype).eps / 2
        rounding = max(float(each.norm()) for each in (ours - exact, eagers - exact, last_place))
        moved = float((corrupted - ours).norm().nan_to_num(torch.inf))
        sizes.append(moved / rounding if rounding else torch.inf if moved else 0.0)
    return max(sizes)


def planted(run, check, count, counts):
    def outcome():
        return run.call.repeat(lambda: run.make(run.call))

    with corrupting() as calls:
        right = outcome()
    draw = random.Random(len(calls))
    for index in range(count if calls else 0):
        site, fault = draw.randrange(len(calls)), FAULTS[index % len(FAULTS)]
        with corrupting(site, fault):
            wrong = outcome()
        size, caught = size_in_roundings(check.expected, right, wrong), check.judge(wrong, False)
        kind = "beyond rounding" if size > BEYOND_ROUNDING else "smaller"
        counts[kind] += 1
        counts[f"{kind}, caught"] += bool(caught)
        if size > BEYOND_ROUNDING and not caught:
            print(f"  MISSED {fault.__name__} in call {site}, {calls[site]}: {size:.3g} roundings")


def measure(name, dtype, opened, faults, counts):
    try:
        fn, kwargs, backward = MODELS[name](opened.device, dtype)
    except (OSError, ImportError) as error:
        return f"skipped: {str(error).splitlines()[0]}"
    progress = TestProgress()
    with contextlib.closing(Inductor(opened, GpuLock(), progress)) as inductor:
        run = inductor(fn, kwargs=kwargs, backward=backward, config={"force_shape_pad": True})
        started = time.perf_counter()
        check = ValueCheck(run)
        found = check.faults(run)
        seconds = time.perf_counter() - started
        counts["checks"] += 1
        if found:
            counts["alarms"] += 1
            return "ALARM\n" + "\n".join(list(found.values())[:3])
        runs, remarks = check.expected.jittered_runs, progress.notes + progress.cannot_tell
        planted(run, check, len(FAULTS) if name in HIDERS else faults, counts)
        return "; ".join([f"passes in {seconds:.1f} s, with {runs} jittered runs", *remarks])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], action="append")
    parser.add_argument("--faults", type=int, help="for each model; default: 8, or 0 if pretrained")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no model is called {', '.join(unknown)}")

    opened, counts = target(options.target), collections.Counter()
    print(f"{opened.name}, {opened.description}")
    for name in options.names or MODELS:
        faults = 8 * (name not in PRETRAINED) if options.faults is None else options.faults
        for dtype in options.dtype or ("float32", "bfloat16"):
            verdict = measure(name, getattr(torch, dtype), opened, faults, counts)
            print(f"{name:20}{dtype:10}{verdict}", flush=True)
    print(f"{counts['alarms']} alarms in {counts['checks']} checks")
    for kind in ("beyond rounding", "smaller"):
        print(f"faults {kind}: {counts[f'{kind}, caught']} of {counts[kind]} caught")
    missed = counts["beyond rounding"] - counts["beyond rounding, caught"]
    return int(bool(missed or counts["alarms"] or not counts["checks"]))


if __name__ == "__main__":
    sys.exit(main())
