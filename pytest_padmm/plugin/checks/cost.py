"""A step's cost, as a check against its baseline."""

from collections.abc import Callable
from pathlib import Path

from ...cost.step import Cost
from ...gate.compare.cost import COST, record
from ...gate.store import Store
from ...inductor.count.gpu import described
from ...inductor.targets import Target
from .baselines import BaselineChecks


def own_rates(baselines: Path, target: Target) -> Path | None:
    """Where `padmm calibrate` puts the rates of the GPU that a target is, or simulates."""
    has_gpu = target.is_real_gpu or target.simulated_gpu
    return Store(baselines).rates_path(described(target).name) if has_gpu else None


def check_cost(
    checks: BaselineChecks,
    name: str | None,
    cost: Cost,
    target: Target,
    note: Callable[[str], None],
    fn: object = None,
) -> None:
    __tracebackhide__ = True
    for caveat in cost.caveats:
        note(f"cost: {caveat}")
    checks.check(COST, name, record(cost.counts, target.name, cost.rates), fn)
