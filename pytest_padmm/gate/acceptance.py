"""Make baselines of what a report observed."""

import collections
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..errors import BaselineError
from .compare.kinds import BY_TOPIC, KINDS
from .schema.baselines import Entry, Place, Versions
from .schema.reports import Report
from .schema.results import TestResult
from .store import Store, entry_of

_DIFFERING = ("changed", "slower", "faster", "larger", "smaller", "missing", "recorded")


@dataclass
class Acceptance:
    written: list[Path] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # why, by test


def accept(report: Report, store: Store, wanted: Callable[[str], bool]) -> Acceptance:
    """Write each check that differs from its baseline or has none, and drop each lost one."""
    done = Acceptance()
    updates: dict[tuple[str, str, Versions], dict[str, Entry]] = collections.defaultdict(dict)
    merged: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for name, test in report.tests.items():
        if not wanted(name):
            continue
        if test.outcome == "failed" and not test.acceptable:
            done.refused[name] = "it failed for more than its baselines"
        if not (test.acceptable and (result := test.result) and test.outcome != "xfailed"):
            continue
        place, new = _checked(result.place), _differing(result)
        lost = [(each.kind, each.name) for each in result.findings if each.status == "lost"]
        if not (new.checks or lost or (test.cannot_tell and test.outcome == "failed")):
            continue
        if check := _outdated(result, store, new, [*new.checks, *lost]):
            done.refused[name] = f"the baseline of its {check} has changed since that run"
            continue
        if lost:
            new = _without(lost, store, result).merged(new)
        else:
            merged[place.folder, place.module].add(place.test)
        file = place.folder, place.module, result.versions
        updates[file][place.test] = entry_of(result, new, whole=bool(lost))
    for (folder, module, versions), entries in updates.items():
        path = store.update(folder, module, versions, entries, (), merged[folder, module])
        done.written.append(path)
    return done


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


def _outdated(
    result: TestResult, store: Store, new: Entry, checks: list[tuple[str, str]]
) -> str | None:
    """A check whose baseline is neither the one that the run met, nor the one that it made."""
    if result.replaced is None and result.recorded.checks:
        return None  # the report does not say what its update replaced
    met = result.stored.merged(result.replaced or Entry())
    for kind, name in checks:
        stored = store.find(result.place, result.versions.series, kind, name)
        if stored and stored.record not in [entry.of(kind).get(name) for entry in (met, new)]:
            return f"{kind} check {name}"
    return None


def _without(lost: list[tuple[str, str]], store: Store, result: TestResult) -> Entry:
    entry = store.expected(result.place, result.versions.series)
    for kind, name in lost:
        entry.of(kind).pop(name, None)
    return entry


def _checked(place: Place) -> Place:
    """A report comes from elsewhere, and must not name a file outside the store."""
    module = PurePosixPath(place.module)
    if not re.fullmatch(r"[a-z0-9_-]+", place.folder) or module.is_absolute() or not module.name:
        raise BaselineError(f"the report names no baseline file: {place.folder}, {place.module}")
    return place
