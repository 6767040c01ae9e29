"""Cost checks on made-up counts, so that a generated project compiles nothing."""

import pytest

from pytest_padmm.cost.counts import CountedKernel, Counts
from pytest_padmm.cost.order import Event, format_events
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.gate.compare.cost import COST
from pytest_padmm.gate.schema.baselines import StoredCost
from pytest_padmm.rules.gpus import GPUS


def step(rows, gib=1.0, module="mlp"):
    """A step of one large matmul, whose time follows its rows."""
    shape, moved = (1, rows * 1024, 4096, 4096), {"plain": rows << 24}
    kernel = CountedKernel(
        "matmul",
        "mm",
        "bfloat16",
        shape,
        moved,
        rows << 35,
        layout="nt",
        alignment=(16, 16, 16),
        module=module,
    )
    counts = Counts(
        (kernel,), {module: int(gib * 2**30)}, order=format_events([Event("launch", 0)])
    )
    return StoredCost(counts, "sm_90", rates_for(GPUS["sm_90"]))


@pytest.fixture
def cost(_padmm_checks):
    return lambda rows, name=None, **more: _padmm_checks.check(COST, name, step(rows, **more))
