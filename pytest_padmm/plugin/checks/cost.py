"""A step's cost, as a check against its baseline."""

from collections.abc import Callable

from ...cost.step import Cost
from ...gate.compare.cost import COST, record
from ...inductor.targets import Target
from .baselines import BaselineChecks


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
