"""A step's cost, as a check against its baseline."""

from ...compile.targets import Target
from ...cost.price.step import Cost
from ...gate.compare.cost import COST, record
from .baselines import BaselineChecks


def check_cost(
    checks: BaselineChecks,
    name: str | None,
    cost: Cost,
    target: Target,
    notes: list[str],
    fn: object = None,
) -> None:
    __tracebackhide__ = True
    notes.extend(f"cost: {caveat}" for caveat in cost.caveats)
    checks.check(COST, name, record(cost.counts, target.name, cost.rates), fn)
