"""Compile whole steps on a simulated GPU, and compare them with what the H100 compiled.

Usage: python benchmarks/simulated_steps.py [PATTERN] [--target NAME] [--code FOLDER]

The H100's side is tests/data/h100_steps.json, and counts only with the torch and the transformers
that recorded it. Any other step only has to compile.
"""

import argparse
import re
import sys
import time
import traceback
from pathlib import Path

sys.path[:0] = [str(ROOT := Path(__file__).parents[1]), str(ROOT / "tests")]

import whole_models


def faults(name, target, folder):
    with whole_models.simulated(name, target) as run:
        found, estimate = whole_models.facts(run), run.cost.estimated_us
        if folder:
            (folder / f"{name}.py").write_text("\n".join(graph.code for graph in run.graphs))
    compared = target == "sm_90" and whole_models.is_as_recorded(name)
    launches = found["triton_launches"]
    real = f" of {whole_models.h100()['steps'][name]['triton_launches']}" if compared else ""
    print(f"{name}: {found['graphs']} graphs, {launches}{real} launches", end="")
    if compared:
        error = estimate / whole_models.h100()["steps"][name]["kernel_us"] - 1
        print(f", estimate {error:+.1%}", end="")
    return whole_models.differences(name, found) if compared else []


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--code", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    failed = 0
    for name in filter(re.compile(args.pattern).search, whole_models.STEPS):
        started = time.process_time()
        try:
            lines = faults(name, args.target, args.code)
        except Exception:
            lines = [name, traceback.format_exc()]
        print(f", {time.process_time() - started:.0f} s", *lines, sep="\n  ", flush=True)
        failed += bool(lines)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
