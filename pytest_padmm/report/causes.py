"""A test's findings as one text that leads with the cause."""

import collections
import re
from collections.abc import Iterable
from pathlib import Path

from ..gate.schema.results import Finding

_MOST_ENTRIES = 3  # of one finding, in the brief form
_LIBRARY = re.compile(r"(?<=\()[^()\n]*/(site|dist)-packages/")


def text(findings: Iterable[Finding], start: Path | None = None, brief: bool = False) -> str:
    """A worse cost comes first, since it names the module. Paths are given from `start`."""
    ordered = sorted(findings, key=lambda each: not (each.kind == "cost" and each.is_regression))
    whole = "\n".join(_counted(each.message, brief) for each in ordered if each.message)
    whole = _LIBRARY.sub("", whole)
    return re.sub(rf"(?<=[ (]){re.escape(str(start))}/", "", whole) if start else whole


def _counted(message: str, brief: bool) -> str:
    """An entry is a line and the indented ones below it. Each layer of a model repeats it."""
    entries = []
    for entry, count in collections.Counter(re.split(r"\n(?=\S)", message)).items():
        title, newline, rest = entry.partition("\n")
        entries.append(f"{title}{f', {count} times' * (count > 1)}{newline}{rest}")
    if brief and len(entries) > _MOST_ENTRIES + 1:
        entries[_MOST_ENTRIES:] = [f"and {len(entries) - _MOST_ENTRIES} more, which -v shows"]
    return "\n".join(entries)
