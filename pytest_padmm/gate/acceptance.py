"""Make baselines of what a report observed."""

import collections
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from ..errors import BaselineError
from .compare.kinds import BY_TOPIC, KINDS
from .schema.baselines import Entry, Place, Versions
from .schema.reports import Report
from .schema.results import TestResult
from .store import Store

_DIFFERING = ("changed", "slower", "faster", "larger", "smaller", "missing", "recorded")


def accept(report: Report, store: Store, wanted: Callable[[str], bool]) -> Iterator[Path]:
    """Write each check that differs from its baseline or has none, and yield the files."""
    updates: dict[tuple[str, str, Versions], dict[str, Entry]] = collections.defaultdict(dict)
    for name, test in report.tests.items():
        if test.acceptable and test.result and wanted(name):
            place = _checked(test.result.place)
            if (entry := _differing(test.result)) != Entry():
                updates[place.folder, place.module, test.result.versions][place.test] = entry
    for (folder, module, versions), entries in updates.items():
        yield store.update(folder, module, versions, entries, (), merge=True)


def _differing(result: TestResult) -> Entry:
    """A changed decision renews its test's times too, which are stored under its outcome."""
    differing = {
        (BY_TOPIC[each.kind].name, each.name)
        for each in result.findings
        if each.kind in BY_TOPIC and each.status in _DIFFERING
    }
    everything = any(each.status == "changed" for each in result.findings)
    entry = Entry()
    for kind in KINDS:
        for name, record in result.observed.of(kind.name).items():
            wanted = everything or (kind.name, name) in differing
            if wanted and (storable := kind.storable(record)) is not None:
                entry.of(kind.name)[name] = storable
    return entry


def _checked(place: Place) -> Place:
    """A report comes from elsewhere, and must not name a file outside the store."""
    module = PurePosixPath(place.module)
    if not re.fullmatch(r"[a-z0-9_-]+", place.folder) or module.is_absolute() or not module.name:
        raise BaselineError(f"the report names no baseline file: {place.folder}, {place.module}")
    return place
