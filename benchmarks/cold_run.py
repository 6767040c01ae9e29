"""Time `pytest --padmm` from empty caches, and count the padded matmuls that it checks.

Usage: python benchmarks/cold_run.py [PYTEST ARGUMENT ...]

The file is also the pytest plugin that does the counting.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest


@pytest.fixture(autouse=True)
def list_padded_matmuls(monkeypatch):
    from pytest_padmm import Run

    def close(run, real=Run.close):
        with open(os.environ["PADMM_MATMULS"], "a") as file:
            for p in run.matmuls:
                if p.padded:
                    print(p.op, p.shape, p.batch, p.dtype, p.dynamic, file=file, flush=True)
        real(run)

    monkeypatch.setattr(Run, "close", close)


def resident_bytes(process):
    """Proportional set sizes, so that pages shared with workers count once."""
    try:
        return sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        matmuls = Path(folder, "matmuls")
        matmuls.touch()
        here = Path(__file__).parent
        environment = os.environ | {
            "PADMM_MATMULS": str(matmuls),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(here), os.environ.get("PYTHONPATH")])),
            "TMPDIR": folder,  # precompiled headers ignore the two below
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            "TRITON_CACHE_DIR": f"{folder}/triton",
        }
        command = [sys.executable, "-m", "pytest", "--padmm", "--padmm-missing=fail", "-q"]
        start, peak = time.perf_counter(), 0
        run = psutil.Popen(
            [*command, "-p", "cold_run", *arguments], env=environment, cwd=here.parent
        )
        while run.poll() is None:
            peak = max(peak, resident_bytes(run))
            time.sleep(0.5)
        distinct = len(set(matmuls.read_text().splitlines()))
        print(
            f"exit {run.returncode}: {time.perf_counter() - start:.0f} s, "
            f"peak {peak / 1e9:.1f} GB, {distinct} distinct padded matmuls"
        )
    return run.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
