"""Time loading, comparing and reporting for 2,000 and 20,000 baseline entries.

Usage: python benchmarks/scale.py

Every entry is a copy of one from the shipped H100 baselines, with a decision and a latency. One in
a hundred has lost its padding. The times are CPU time.
"""

import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from pytest_padmm.gate import store
from pytest_padmm.gate.compare import latency_verdicts
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.gate.schema import reports
from pytest_padmm.gate.schema.baselines import Entry, Place
from pytest_padmm.gate.schema.results import Finding, TestResult
from pytest_padmm.gate.store import Store
from pytest_padmm.report import pages, terminal
from pytest_padmm.report.findings import padding_text

SHIPPED = Path(__file__).parents[1] / "baselines/nvidia-h100-80gb-hbm3/torch-2.11/suites"
FILE = store.read(SHIPPED / "test_model_shapes.json")
ENTRY = FILE.tests["test_model_product[gpt2_lm_head-cuda]"]
PADDING, (LATENCY,) = ENTRY.padding["1"], ENTRY.latency["1"]
LOST = replace(PADDING, matmuls=(replace(PADDING.matmuls[0], padding=(0, 0, 0)),))


def load(store, places):
    series = FILE.versions.series
    return [
        [store.find(p, series, kind, "1").record for kind in ("padding", "latency")] for p in places
    ]


def compare(places, stored):
    tests = {}
    for number, (place, (padding, times)) in enumerate(zip(places, stored, strict=True)):
        now = PADDING if number % 100 else LOST
        found = [
            *padding_text.findings(padding, now, Context("1", 3, ("2.11", "2.11"))),
            Finding("latency", "1", latency_verdicts.judge(times[0], LATENCY, 3).verdict),
        ]
        entries = Entry({"1": now}, {"1": (LATENCY,)}), Entry({"1": padding}, {"1": times})
        result = TestResult(place, FILE.versions, found, Entry(), [], *entries)
        outcome = "passed" if number % 100 else "failed"
        tests[place.test] = reports.TestRecord(outcome, found[0].message, result)
    return reports.Report(reports.FORMAT, {}, tests, [])


def report(content, folder):
    assert (
        len(list(terminal.lines(terminal.Summary(content), verbose=True)))
        > len(content.tests) // 100
    )
    pages.publish(content, [folder / "report.json", folder / "report.md"])


def timed(work, *args):
    start = time.process_time()
    return work(*args), time.process_time() - start


def main():
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            places = [Place("gpu", f"test_{n // 1000}.py", f"test[{n}]") for n in range(count)]
            for first in range(0, count, 1000):
                entries = {place.test: ENTRY for place in places[first : first + 1000]}
                Store(folder).update("gpu", places[first].module, FILE.versions, entries, (), ())
            stored, loading = timed(load, Store(folder), places)
            content, comparing = timed(compare, places, stored)
            _, reporting = timed(report, content, folder)
            _, page = timed(pages.html, content)
            print(
                f"{count:,} entries: load {loading:.2f} s, compare {comparing:.2f} s, report "
                f"{reporting:.2f} s, together {loading + comparing + reporting:.2f} s; "
                f"HTML {page:.2f} s; JSON {(folder / 'report.json').stat().st_size / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
