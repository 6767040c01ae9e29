"""Fit the shipped rates of the host, and print how well they fit their microbenchmarks.

python benchmarks/host_rates.py --measure FILE   on a GPU with a quiet host: save readings
python benchmarks/host_rates.py                  fit host_readings.json, with no GPU
"""

import argparse
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import msgspec
from tabulate import tabulate

from pytest_padmm.calibrate.host import fit_host, measure_host
from pytest_padmm.calibrate.readings import HostReading
from pytest_padmm.cost.price.rates import SHIPPED_HOST

READINGS = ROOT / "benchmarks" / "host_readings.json"


def write(path, value):
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", type=Path, metavar="FILE")
    saved = parser.parse_args().measure
    if saved:
        write(saved, measure_host())
    readings = msgspec.json.decode((saved or READINGS).read_bytes(), type=list[HostReading])
    rates = fit_host(readings)
    if not saved:
        write(SHIPPED_HOST, rates)
    rows = [
        (each.name, each.time_us, sum(rates[name] * units for name, units in each.work.items()))
        for each in readings
    ]
    print(tabulate(rows, ["microbenchmark", "us", "fitted"], floatfmt=".1f"))
    print(tabulate(rates.items(), ["rate", "us"]))


if __name__ == "__main__":
    main()
