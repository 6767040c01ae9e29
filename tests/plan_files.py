"""Write a plan and get its backend, and see which matmuls a call runs."""

import pytest
import torch

import pytest_padmm
from pytest_padmm.production.plans import plan_file
from pytest_padmm.rules.signature import Signature

N, T = "contiguous", "transposed"
TORCH = str(torch.__version__)
HERE = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"


def key(m, k, n, layouts=(N, N), batch=None):
    return Signature((m, k, n), "float32", layouts, batch)


@pytest.fixture(name="backend")
def backend_fixture(tmp_path):
    def saved(choices, gpu=HERE, version=TORCH):
        plan_file.write(tmp_path / "plan.json", plan_file.of(choices, gpu, version))
        return pytest_padmm.pinned(tmp_path / "plan.json")

    return saved


def matmuls_run(fn, *args):
    """Return the sizes of the matmuls that a call hands to ATen."""
    fn(*args)
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
        fn(*args)
    shapes = (each.input_shapes for each in profile.events() if each.name == "aten::mm")
    return sorted((*left, right[1]) for left, right, *_ in shapes)
