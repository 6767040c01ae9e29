"""Update baselines with the results in a report."""

import collections
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..errors import BaselineError
from .compare.kinds import BY_TOPIC, KINDS
from .schema.baselines import Entry, Place, Versions
from .schema.reports import Report
from .schema.results import Finding, TestResult
from .store import Store, entry_of

_DIFFERING = ("changed", "slower", "faster", "larger", "smaller", "missing", "recorded")


@dataclass
class Acceptance:
    written: list[Path] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # the reason, by test id


def accept(report: Report, store: Store, wanted: Callable[[str], bool]) -> Acceptance:
    """Write each check that differs from its baseline or has none. Drop those no longer made."""
    done = Acceptance()
    updates: dict[tuple[str, str, Versions], dict[str, Entry]] = collections.defaultdict(dict)
    merged: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for name, test in report.tests.items():
        if not wanted(name):
            continue
        if test.is_broken:
            done.refused[name] = "it failed for a reason other than its baselines"
        result = test.result
        if not (result and test.acceptable) or test.outcome == "xfailed":
            continue
        place, new, lost = result.place, _checks_to_write(result), _lost_checks(result)
        _require_inside_store(place)
        if not (new.checks or lost or (test.cannot_tell and test.outcome == "failed")):
            continue
        if check := _updated_since_run(result, store, new, [*new.checks, *lost]):
            done.refused[name] = f"the baseline of its {check} has changed since that run"
            continue
        if lost:
            kept = store.expected(place, result.versions.series)
            for kind, check in lost:
                kept.of(kind).pop(check, None)
            new = kept.merged(new)
        else:
            merged[place.folder, place.module].add(place.test)
        file = place.folder, place.module, result.versions
        updates[file][place.test] = entry_of(result, new, whole=bool(lost))
    for (folder, module, versions), entries in updates.items():
        path = store.update(folder, module, versions, entries, (), merged[folder, module])
        done.written.append(path)
    return done


def _checks_to_write(result: TestResult) -> Entry:
    """Return the observed checks that differ from their baselines.

    A changed decision renews all of the test's checks, since its times depend on the decisions.
    """
    differing = {
        (BY_TOPIC[each.kind].name, each.name)
        for each in result.findings
        if each.kind in BY_TOPIC and _differs(each)
    }
    everything = any(each.status == "changed" and _differs(each) for each in result.findings)
    entry = Entry()
    for kind in KINDS:
        for name, record in result.observed.of(kind.name).items():
            wanted = everything or (kind.name, name) in differing
            if wanted and (storable := kind.storable(record)) is not None:
                entry.of(kind.name)[name] = storable
    return entry


def _differs(finding: Finding) -> bool:
    """Return whether to store a check. Against the base, do so only to accept a change."""
    return finding.is_regression if finding.against_base else finding.status in _DIFFERING


def _lost_checks(result: TestResult) -> list[tuple[str, str]]:
    stored = (each for each in result.findings if not each.against_base)
    lost = [(each.kind, each.name) for each in stored if each.status == "lost"]
    if unknown := {kind for kind, _ in lost} - {kind.name for kind in KINDS}:
        raise BaselineError(f"the report names an unknown kind of check: {min(unknown)}")
    return lost


def _updated_since_run(
    result: TestResult, store: Store, new: Entry, checks: list[tuple[str, str]]
) -> str | None:
    """Name a check whose baseline is now neither the run's old one nor its result."""
    if result.replaced is None and result.recorded.checks:
        return None  # the report does not say what its update replaced
    seen_by_run = result.stored.merged(result.replaced or Entry())
    for kind, name in checks:
        stored = store.find(result.place, result.versions.series, kind, name)
        known = seen_by_run.of(kind).get(name), new.of(kind).get(name)
        if stored and stored.record not in known:
            return f"{kind} check {name}"
    return None


def _require_inside_store(place: Place) -> None:
    """Refuse a file outside the store, since a report may come from anywhere."""
    module = PurePosixPath(place.module)
    if not re.fullmatch(r"[a-z0-9_-]+", place.folder) or module.is_absolute() or not module.name:
        raise BaselineError(f"the report names no baseline file: {place.folder}, {place.module}")
