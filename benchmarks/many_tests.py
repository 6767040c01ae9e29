"""Track a gate's memory over many tests, each of which compiles a matmul of a new shape.

Usage: python benchmarks/many_tests.py [COUNT] [TARGET]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

MODULE = """
import psutil, pytest, torch

@pytest.mark.parametrize("number", range(1, {count} + 1))
def test_matmul(number, strided, inductor, padding_baseline, capsys):
    a, b = strided((256, 512 + number)), strided((512 + number, 257))
    run = inductor(torch.mm, a, b, config=dict(force_shape_pad=True))
    run.assert_matches_eager()
    padding_baseline.check(run)
    if number % ({count} // 10) == 0:
        with capsys.disabled():
            print(f" {{number}} tests: {{psutil.Process().memory_info().rss / 1e6:.0f}} MB")
"""


def main(count="1000", target="auto"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_many.py").write_text(MODULE.format(count=int(count)))
        options = ["--padmm", "--padmm-update", f"--padmm-target={target}", "-q"]
        options += ["-p", "no:randomly"]  # ever larger tensors are the worst case
        return subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
