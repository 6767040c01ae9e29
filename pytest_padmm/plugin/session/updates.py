"""Find the baselines of tests that are gone, and write the ones that a run recorded."""

import collections
from collections.abc import Iterator
from pathlib import Path

import pytest

from ...gate.schema.baselines import Entry, Place, Versions
from ...gate.schema.results import Inventory, TestReport, TestResult
from ...gate.store import Store, entry_of
from ..config import node_ids, options


class Updates:
    """`results` are those of all tests that had a target, `clean` the tests that passed."""

    def __init__(
        self,
        config: pytest.Config,
        store: Store,
        results: list[TestResult],
        clean: list[TestReport],
        inventory: Inventory,
    ) -> None:
        self._config, self._store, self._inventory = config, store, inventory
        self._options = config.stash[options.KEY]
        self._clean = [(test.result, test.whole) for test in clean if test.result]
        self._versions: dict[str, Versions] = {r.place.folder: r.versions for r in results}
        self._stored = {
            Place(folder, content.module, test): entry
            for folder, versions in self._versions.items()
            for content in store.contents(folder, versions.series)
            for test, entry in content.tests.items()
        }
        existing = {module: set(tests) for module, tests in inventory.modules.items()}
        deleted = {m for m in {p.module for p in self._stored} if node_ids.is_deleted(config, m)}
        own = self._own_roots()
        self._gone = [
            place
            for place, entry in self._stored.items()
            if entry.root in own
            and (
                place.module in deleted
                or place.test not in existing.get(place.module, [place.test])
            )
        ]

    def _own_roots(self) -> set[str | None]:
        """An entry that names no rootdir is of the one that holds the folder."""
        folder, root = self._options.baselines.resolve(), self._config.stash[node_ids.ROOT]
        holds_it = folder.is_relative_to(root.resolve())
        return {node_ids.root_from_baselines(self._config), *([None] if holds_it else [])}

    @property
    def is_full_update(self) -> bool:
        return self._options.update and not self._inventory.deselected

    def gone(self) -> list[str]:
        names = [_name(place) for place in self._gone]
        for result, whole in self._clean if self._options.update else ():
            entry, made = self._stored.get(result.place, Entry()), result.recorded.checks
            unmade = (check for check in entry.checks if whole and check not in made)
            names += (f"{_name(result.place)}, {kind} check {name}" for kind, name in unmade)
        return sorted(names)

    def write(self, drop: bool) -> Iterator[Path]:
        entries: dict[tuple[str, str], dict[str, Entry]] = collections.defaultdict(dict)
        dropped: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        merged: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        for result, whole in self._clean:
            place, replaces = result.place, self._options.update and whole
            file = place.folder, place.module
            # An entry with no check keeps another torch's from counting as lost.
            if result.recorded.checks or (replaces and result.inherited):
                entries[file][place.test] = entry_of(result, result.recorded, replaces)
                if not replaces:
                    merged[file].add(place.test)
            elif replaces and place in self._stored:
                dropped[file].add(place.test)
        for place in self._gone if drop else ():
            dropped[place.folder, place.module].add(place.test)

        for file in sorted({*entries, *dropped}):
            versions = self._versions[file[0]]
            yield self._store.update(*file, versions, entries[file], dropped[file], merged[file])


def _name(place: Place) -> str:
    return f"{place.folder}: {place.module}::{place.test}"
