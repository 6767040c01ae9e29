"""Measure how much this plugin delays the start of pytest on an unrelated project.

Usage: python benchmarks/startup.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 30
VARIANTS = {
    "neither plugin": ["-p", "no:padmm", "-p", "no:benchmark"],
    "pytest-padmm": ["-p", "no:benchmark"],
    "pytest-benchmark, which it installs": ["-p", "no:padmm"],
    "both": [],
}


def main():
    times = {name: [] for name in VARIANTS}
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")
        for _ in range(ROUNDS):
            for name, arguments in VARIANTS.items():
                command = [sys.executable, "-m", "pytest", "-q", *arguments]
                start = time.perf_counter()
                subprocess.run(
                    command, cwd=folder, env=environment, check=True, capture_output=True
                )
                times[name].append(1000 * (time.perf_counter() - start))
    plain = times.pop("neither plugin")
    print(f"neither plugin: {statistics.median(plain):.0f} ms")
    for name, samples in times.items():
        added = statistics.median(a - b for a, b in zip(samples, plain, strict=True))
        print(f"{name}: {added:+.0f} ms")


if __name__ == "__main__":
    main()
