"""Join a test's findings into one text that leads with the cause."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..gate.schema.results import Finding

_LIBRARIES = re.compile(r"(?<=[ (])[./][^\s()]*/(site|dist)-packages/(?=\S*\.py:\d)")


def text(findings: Iterable[Finding], start: Path | None = None) -> str:
    """Join the findings' messages. A worse cost comes first, since it names the module."""
    ordered = sorted(findings, key=lambda each: not (each.kind == "cost" and each.is_regression))
    return with_short_paths("\n".join(each.message for each in ordered if each.message), start)


def with_short_paths(text: str, start: Path | None = None) -> str:
    """Give a library's files relative to site-packages, and all others relative to `start`."""
    text = _LIBRARIES.sub("", text)
    return re.sub(rf"(?<=[ (]){re.escape(str(start))}/", "", text) if start else text
