"""A simulated rank against real processes, and against a real GPU."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from distributed_steps import STEPS, Size, cost_of

TESTS = Path(__file__).parents[1]
FOUR = ("hybrid_fsdp", "fsdp_and_tensor_parallel")
PROCESSES = {name: 4 if name in FOUR else 2 for name in STEPS}
pytestmark = pytest.mark.xdist_group("distributed")


@pytest.fixture(scope="module")
def over_gloo(tmp_path_factory):
    @functools.cache
    def run(processes):
        names = [name for name, count in PROCESSES.items() if count == processes]
        program = TESTS / "programs/collectives_over_gloo.py"
        store = tmp_path_factory.mktemp("gloo") / "store"
        command = [sys.executable, program, store, str(processes), *names]
        done = subprocess.run(command, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def listed(cost):
    return [[each.op, each.bytes, each.gpus] for each in cost.collectives]


@pytest.mark.parametrize("name", STEPS)
def test_the_collectives_are_those_of_real_processes(name, over_gloo):
    cost, real = cost_of(STEPS[name], Size(), PROCESSES[name]), over_gloo(PROCESSES[name])[name]
    order = sorted if name.startswith("compiled") else list  # Inductor may reorder them
    assert real
    assert order(listed(cost)) == order(real)
    assert cost.is_warm
    assert all("distributed_steps.py:" in each.source for each in cost.collectives)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["ddp_compressed", "fsdp_and_tensor_parallel", "by_hand", "compiled_fsdp"]
)
def test_a_real_gpu_runs_the_same_rank(name, gpu):
    size = Size(1024, 64, 2, 4, 512, 8192)
    real, simulated = (cost_of(STEPS[name], size, 4, target) for target in ("cuda", "h200"))
    assert listed(real) == listed(simulated)
    assert real.flops == simulated.flops
    assert real.peak_bytes == pytest.approx(simulated.peak_bytes, rel=0.03)
    assert any("communication is estimated" in each for each in real.caveats)
