"""A test's findings as one text that leads with the cause."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..gate.schema.results import Finding

_LIBRARIES = re.compile(r"(?<=\()[^()\n]*/(site|dist)-packages/")


def text(findings: Iterable[Finding], start: Path | None = None) -> str:
    """A worse cost comes first, since it names the module. Paths are given from `start`."""
    ordered = sorted(findings, key=lambda each: not (each.kind == "cost" and each.is_regression))
    whole = _LIBRARIES.sub("", "\n".join(each.message for each in ordered if each.message))
    return re.sub(rf"(?<=[ (]){re.escape(str(start))}/", "", whole) if start else whole
