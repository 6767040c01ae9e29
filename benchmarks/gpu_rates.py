"""Fit the shipped rates of each GPU, and show their error on public matmuls.

    python benchmarks/gpu_rates.py MATMULS.csv [--write]

The table has the columns gpu, m, k, n and us, for bfloat16 linear layers. A GPU with a file of
readings in this folder is fitted to those too. Each public row is also predicted by a fit that has
not seen it. Use the release of torch that took the readings, since another fuses other kernels.
"""

import argparse
import csv
import json
import statistics
import sys
from pathlib import Path

import msgspec

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from pytest_padmm.calibrate.counting import count_readings
from pytest_padmm.calibrate.fit import fit, samples_by_class, with_launches
from pytest_padmm.calibrate.readings import Readings
from pytest_padmm.calibrate.roofline_fit import Sample, fit_class
from pytest_padmm.cost.counts import CountedKernel
from pytest_padmm.cost.price.roofline import roofline_us
from pytest_padmm.rules.gpus import BY_NAME, FOLDER

CREDIT = "bfloat16 matmuls: times from ai-dynamo/aiconfigurator at 095f58a (Apache-2.0)"
HALF, FOLDS = "matmul half", 10


def public_sample(row):
    m, k, n = (int(row[size]) for size in "mkn")
    traffic = {"plain": 2 * (m * k + k * n + m * n)}
    kernel = CountedKernel("matmul", "mm", "bfloat16", (1, m, k, n), traffic, 2 * m * k * n)
    return Sample([kernel], float(row["us"]))


def unseen_errors(gpu, public, own):
    for fold in range(FOLDS):
        seen = [each for at, each in enumerate(public) if at % FOLDS != fold]
        rates = fit_class(HALF, [*own, *seen], gpu.sms, gpu.l2_bytes)
        yield from (abs(roofline_us(k, rates) / us - 1) for (k,), us in public[fold::FOLDS])


def write(name, **fields):
    """Write a GPU's file, with a line for each class of kernels."""
    path = FOLDER / f"{name}.json"
    fields = msgspec.to_builtins({"facts": json.loads(path.read_text())["facts"], **fields})
    rooflines = sorted(fields.pop("rooflines").items())
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in fields.items()]
    classes = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in rooflines)
    path.write_text("\n".join(["{", *lines, ' "rooflines": {', classes, " }", "}\n"]))


def main(table, writes):
    with table.open() as file:
        rows = list(csv.DictReader(file))
    for name, gpu in BY_NAME.items():
        public, own = [public_sample(row) for row in rows if row["gpu"] == name], []
        if (path := HERE / f"{name}_readings.json").exists():
            measured = msgspec.json.decode(path.read_bytes(), type=Readings)
            counted = list(count_readings(measured.readings))
            samples = samples_by_class(counted)
            own = samples[HALF]
            rates = with_launches(fit(measured, samples | {HALF: [*own, *public]}), counted)
            source = f"padmm calibrate with torch {measured.torch}; also {CREDIT}"
            fields = {"calibrated": True, "assumed": rates.assumed, "rooflines": rates.rooflines}
        else:
            source = f"{CREDIT}; all else is scaled from an H200"
            fields = {"rooflines": {HALF: fit_class(HALF, public, gpu.sms, gpu.l2_bytes)}}
        errors = sorted(unseen_errors(gpu, public, own))
        median, most = statistics.median(errors), errors[len(errors) * 9 // 10]
        print(f"{name}: median {median:.1%}, nine in ten {most:.1%}", flush=True)
        if writes:
            write(name, source=source, **fields)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--write", action="store_true")
    main(parser.parse_args().table, parser.parse_args().write)
