"""Find the baselines of tests that are gone, and write the ones that a run recorded."""

import collections
from collections.abc import Iterator
from pathlib import Path

import pytest

from ...gate.schema.baselines import Entry, Place, Versions
from ...gate.schema.results import Inventory, TestResult
from ...gate.store import Store
from ..config import node_ids, options


class Updates:
    """`results` are those of all tests with baseline checks, `clean` of the ones that passed."""

    def __init__(
        self,
        config: pytest.Config,
        store: Store,
        results: list[TestResult],
        clean: list[TestResult],
        inventory: Inventory,
    ) -> None:
        self._config, self._store, self._inventory = config, store, inventory
        self._options = config.stash[options.KEY]
        self._clean = {result.place: result for result in clean}
        self._versions: dict[str, Versions] = {r.place.folder: r.versions for r in results}
        self._existing = {module: set(tests) for module, tests in inventory.modules.items()}
        self._stored = {
            Place(folder, content.module, test): entry
            for folder, versions in self._versions.items()
            for content in store.contents(folder, versions.series)
            for test, entry in content.tests.items()
        }
        deleted = {m for m in {p.module for p in self._stored} if node_ids.is_deleted(config, m)}
        self._gone = [
            place
            for place in self._stored
            if place.module in deleted
            or place.test not in self._existing.get(place.module, [place.test])
        ]

    @property
    def is_full_update(self) -> bool:
        return self._options.update and not self._inventory.deselected

    def gone(self) -> list[str]:
        names = [_name(place) for place in self._gone]
        for place, result in self._clean.items():
            made = {(finding.kind, finding.name) for finding in result.findings}
            entry = self._stored.get(place, Entry())
            unmade = (check for check in entry.checks if check not in made)
            names += (f"{_name(place)}, {kind} check {name}" for kind, name in unmade)
        return sorted(names)

    def write(self, drop: bool) -> Iterator[Path]:
        entries: dict[tuple[str, str], dict[str, Entry]] = collections.defaultdict(dict)
        dropped: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        for place, result in self._clean.items():
            replaces = self._options.update and place in self._stored
            if result.recorded != Entry() or replaces:
                entries[place.folder, place.module][place.test] = result.recorded
        for place in self._gone if drop else ():
            dropped[place.folder, place.module].add(place.test)

        for file in sorted({*entries, *dropped}):
            versions, merge = self._versions[file[0]], self._options.update_new
            yield self._store.update(*file, versions, entries[file], dropped[file], merge)


def _name(place: Place) -> str:
    return f"{place.folder}: {place.module}::{place.test}"
