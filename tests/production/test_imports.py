"""Production code loads neither pytest, the gate, the timer nor the cost model."""

import subprocess
import sys

from conftest import DATA

SCRIPT = """
import sys, torch, pytest_padmm
sys.modules["pytest"] = sys.modules["_pytest"] = None
pytest_padmm.align(torch.nn.Linear(8, 45), sys.argv[1])
pytest_padmm.pinned(sys.argv[1])
print(*{name.split(".")[1] for name in sys.modules if name.startswith("pytest_padmm.")})
"""


def test_align_and_pinned_load_little():
    command = [sys.executable, "-c", SCRIPT, DATA / "first_plan.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    allowed = {"_torch", "errors", "files", "garbage_collector", "matmuls", "rules", "source_lines"}
    assert set(done.stdout.split()) - allowed == {"production"}, done.stderr
