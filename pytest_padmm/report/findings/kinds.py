"""The function that describes the differences in each kind of check."""

from collections.abc import Callable, Iterable
from typing import Any

from ...gate.compare.kind import Context
from ...gate.schema.results import Finding
from . import cost_text, latency_text, padding_text

# By the name of the kind of check. Each takes the stored record and the new one.
FINDINGS: dict[str, Callable[[Any, Any, Context], Iterable[Finding]]] = {
    "padding": padding_text.findings,
    "cost": cost_text.findings,
    "latency": latency_text.findings,
    "ratio": latency_text.ratio_findings,
}
