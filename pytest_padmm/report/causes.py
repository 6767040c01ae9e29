"""A test's findings as one text that leads with the cause."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..gate.schema.results import Finding

_LIBRARIES = re.compile(r"(?<=[ (])[./][^\s()]*/(site|dist)-packages/(?=\S*\.py:\d)")


def text(findings: Iterable[Finding], start: Path | None = None) -> str:
    """A worse cost comes first, since it names the module."""
    ordered = sorted(findings, key=lambda each: not (each.kind == "cost" and each.is_regression))
    return with_short_paths("\n".join(each.message for each in ordered if each.message), start)


def with_short_paths(text: str, start: Path | None = None) -> str:
    """A line of a library is given from its package, and any other path from `start`."""
    text = _LIBRARIES.sub("", text)
    return re.sub(rf"(?<=[ (]){re.escape(str(start))}/", "", text) if start else text
