"""Plant faults in Inductor one at a time, and print which of them `pytest --padmm` catches.

Usage: python benchmarks/faults.py [WORD ...]    (only the faults whose names hold a WORD)

Each fault lives in a process of its own. It counts only if it changes what its probe
observes, and if the test that caught it passes with no fault.
"""

import multiprocessing
import os
import sys
from pathlib import Path

os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
from fault_list import FAULTS

ROOT = Path(__file__).parents[1]
GATE = ["--padmm", "--padmm-missing=fail", "-x", "-p", "no:cacheprovider"]


class Failures:
    def __init__(self):
        self.tests = []

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.tests.append(report.nodeid)


def silence():
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def attempt(index):
    """Whether the fault was caught, and by which test or why not."""
    fault = FAULTS[index]
    healthy = fault.probe()
    if isinstance(healthy, type) or healthy != fault.probe():
        return False, "its probe fails or varies with no fault"
    try:
        fault.plant()
    except LookupError as error:
        return False, f"not planted: {error}"
    if fault.probe() == healthy:
        return False, "it changes nothing in its probe"

    suites = sorted(
        ROOT.glob("suites/test_*.py"), key=lambda path: fault.try_first not in path.name
    )
    failures = Failures()
    status = pytest.main([*GATE, *map(str, suites)], plugins=[failures])
    if status == pytest.ExitCode.TESTS_FAILED and failures.tests:
        return True, failures.tests[0]
    return False, f"pytest exited with {int(status)}"


def passes(tests):
    return pytest.main([*GATE, *tests]) == pytest.ExitCode.OK


def main(words):
    os.chdir(ROOT)
    chosen = [i for i, f in enumerate(FAULTS) if not words or any(w in f.name for w in words)]
    catchers = []
    with multiprocessing.get_context("fork").Pool(initializer=silence, maxtasksperchild=1) as pool:
        for index, (caught, detail) in zip(chosen, pool.imap(attempt, chosen), strict=True):
            print(
                f"{'caught' if caught else 'MISSED'}  {FAULTS[index].name:50} {detail}", flush=True
            )
            if caught:
                catchers.append(detail)
        healthy = bool(catchers) and pool.apply(passes, [sorted(set(catchers))])
    print(f"{len(catchers)} of {len(chosen)} caught")
    print(f"with no fault, the tests that caught them {'pass' if healthy else 'DO NOT PASS'}")
    return 0 if healthy and len(catchers) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
