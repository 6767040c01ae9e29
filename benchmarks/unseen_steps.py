"""Judge the estimate on public steps, of which half were set aside before any was measured.

    python benchmarks/unseen_steps.py                  the errors, from the stored data
    python benchmarks/unseen_steps.py --count [TEXT]   count the steps again, with no GPU
    python benchmarks/unseen_steps.py --measure FILE   on the GPU: write its side

Count with the release of torch that measured, and the same releases of the models' libraries.
"""

import argparse
import json
import math
import statistics
import sys
import traceback
from pathlib import Path

import msgspec

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from pytest_padmm.calibrate.readings import HostReading
from pytest_padmm.cost.counts import Counts
from pytest_padmm.cost.price import estimate
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.price.timeline import price
from pytest_padmm.rules.gpus import known_gpu

MEASURED = {host: ROOT / f"tests/data/public_steps_{host}_host.json" for host in ("quiet", "busy")}
COUNTED = ROOT / "tests/data/public_steps_counted.json"
MEASURES = ("kernel_us", "step_us", "peak_bytes")


def save(path, by_name):
    lines = (
        f"{json.dumps(name)}: {msgspec.json.encode(each).decode()}"
        for name, each in by_name.items()
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def count(text):
    from public_steps import STEPS

    from pytest_padmm.compile.program import running
    from pytest_padmm.compile.targets import target
    from pytest_padmm.cost.price.step import Cost
    from pytest_padmm.gate.compare.cost import COST, record
    from pytest_padmm.timing.lock import GpuLock

    h200 = target("h200")
    for name in (each for each in STEPS if text in each):
        try:
            with running(h200, GpuLock(), is_script=True) as program:
                counted = program.warm_up(STEPS[name]())[1].counted
        except Exception:
            print(name, traceback.format_exc()[-1500:], flush=True)
            continue
        cost = Cost(counted, rates_for(h200.simulated_gpu))
        print(f"{name}: {cost} {cost.caveats}", flush=True)
        stored = json.loads(COUNTED.read_text()) if COUNTED.exists() else {}
        save(COUNTED, stored | {name: COST.storable(record(cost, "h200")).counts})


def measure(path, text):
    import step_timer
    import torch
    from public_steps import HELD_OUT, STEPS

    names = [each for each in STEPS if text in each]
    waves = {  # the GPU cannot hold all at once
        "host beside compiled steps": [each for each in names if not each.endswith("eager")],
        "host beside eager steps": [each for each in names if each.endswith("eager")],
    }
    waves = {host: wave for host, wave in waves.items() if wave}
    steps, readings = step_timer.measure(list(waves.values()))
    found = dict(zip(waves, readings, strict=True))
    for host, wave in waves.items():
        for name in wave:
            if name in steps:
                found[name] = {"is_held_out": name in HELD_OUT, "host": host, **steps[name]}
    save(path, {"gpu": torch.cuda.get_device_name(), "torch": str(torch.__version__), **found})


def errors(measured_file):
    """Return each step's relative errors, and whether it is held out."""
    from pytest_padmm.calibrate.host import fit_host

    measured = json.loads(measured_file.read_text())
    shipped, found = rates_for(known_gpu(measured["gpu"])), {}
    for name, counts in msgspec.json.decode(COUNTED.read_bytes(), type=dict[str, Counts]).items():
        if real := measured.get(name):
            host = fit_host(msgspec.convert(measured[real["host"]], list[HostReading]))
            rates = msgspec.structs.replace(shipped, host=host)
            kernel_us, step_us = (
                estimate.total_us(counts.kernels, rates),
                price(counts, rates).step_us,
            )
            ours = dict(zip(MEASURES, (kernel_us, step_us, counts.peak_bytes), strict=True))
            found[name] = {key: ours[key] / real[key] - 1 for key in MEASURES}, real["is_held_out"]
    return found


def summary(relative):
    """Return the median, the error that nine in ten stay within, and the worst."""
    sizes = sorted(map(abs, relative))
    return statistics.median(sizes), sizes[math.ceil(0.9 * len(sizes)) - 1], sizes[-1]


def show(measured_file, with_held_out):
    found = errors(measured_file)
    for is_held_out in (False, True) if with_held_out else (False,):
        half = {name: own for name, (own, held) in found.items() if held == is_held_out}
        print(f"{len(half)} steps that {'are held out' if is_held_out else 'shaped the rules'}")
        for name, own in half.items():
            print(f"  {name:56}", *(f"{own[key]:+7.1%}" for key in MEASURES))
        for key in MEASURES:
            figures = summary(each[key] for each in half.values())
            print("  {}: median {:.1%}, nine in ten {:.1%}, worst {:.1%}".format(key, *figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", action="store_true")
    parser.add_argument("--measure", type=Path, metavar="FILE")
    parser.add_argument("--hide-held-out", action="store_true", help="while working on the rules")
    parser.add_argument("text", nargs="?", default="", help="only steps whose names contain it")
    args = parser.parse_args()
    if args.count:
        count(args.text)
    elif args.measure:
        measure(args.measure, args.text)
    else:
        for host, path in MEASURED.items():
            print(f"On a {host} host")
            show(path, not args.hide_held_out)
