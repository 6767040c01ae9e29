"""Fit the rates of collectives within a node to a table of nccl-tests' times, and show the error.

    python benchmarks/collective_rates.py TABLE.csv [--write]

The table has the columns gpu, op, gpus, bytes and us. Each row is also predicted by a fit that has
not seen its size. That doubles the gap between the sizes of the fit, so it overstates the error.
"""

import argparse
import collections
import csv
import json
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from pytest_padmm.cost.price import collectives

CREDIT = "Fitted to NCCL times from ai-dynamo/aiconfigurator at 095f58a (Apache-2.0)"
NETWORK_GBITS = {"A100": 200, "H100": 400, "H200": 400, "B200": 400}
LATENCY_BYTES, MIB = 8 << 10, 1 << 20


def fit(times):
    """Return sizes and times. Small sizes are noisy, so they are pooled and made to rise."""
    latency = statistics.median(us for size, us in times.items() if size <= LATENCY_BYTES)
    sizes = [LATENCY_BYTES, *sorted(size for size in times if size > LATENCY_BYTES)]
    raw = [latency, *map(times.get, sizes[1:])]
    middles = (statistics.median(raw[at - 1 : at + 2]) for at in range(1, len(raw) - 1))
    return sizes, [float(f"{us:.3g}") for us in (raw[0], *middles, raw[-1])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the shipped rates")
    args = parser.parse_args()
    curves = collections.defaultdict(dict)
    for row in csv.DictReader(args.table.read_text().splitlines()):
        key = row["gpu"].upper(), row["op"].replace("alltoall", "all_to_all"), int(row["gpus"])
        curves[key][int(row["bytes"])] = float(row["us"])

    errors, gpus = [], {}
    for (gpu, op, count), times in curves.items():
        sizes, fitted = fit(times)
        links = gpus.setdefault(gpu, {"network_gbits": NETWORK_GBITS[gpu], "times_us": {}})
        links["times_us"].setdefault(op, {})[count] = fitted
        for size, us in times.items():
            others, others_us = fit({each: time for each, time in times.items() if each != size})
            error = abs(collectives.interpolate(others, others_us, size) / us - 1)
            errors.append((error, size, gpu, op, count))
    large = [each for each in errors if each[1] >= MIB]
    for name, rows in (("all sizes", errors), ("from 1 MiB", large)):
        median, within = statistics.median(r[0] for r in rows), sum(r[0] <= 0.25 for r in rows)
        print(f"{name}, held out: median error {median:.1%}, {within} of {len(rows)} within 25%")
    for error, size, gpu, op, count in sorted(each for each in large if each[0] > 0.25):
        print(f"  {error:.0%}: {op} of {size // MIB} MiB over {count} {gpu}")
    if args.write:
        text = json.dumps({"credit": CREDIT, "sizes": sizes, "gpus": gpus})
        collectives.SHIPPED.write_text(
            text.replace(' "all_', '\n  "all_').replace(' "red', '\n  "red') + "\n"
        )


if __name__ == "__main__":
    main()
