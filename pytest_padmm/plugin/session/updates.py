"""Find the baselines of tests that are gone, and write the ones that a run recorded."""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

from ... import files
from ...errors import BaselineError
from ...gate import baseline_file
from ...gate.schema.baselines import Entry, Place, Versions
from ...gate.schema.results import Inventory, TestResult
from ...gate.store import Store, entry_of
from ..config import node_ids, options


class Updates:
    """A run's changes to the baselines.

    `results` has every test that had a target. `passed` has those to record, each with whether it
    ran whole, with no subtest skipped.
    """

    def __init__(
        self,
        config: pytest.Config,
        store: Store,
        results: Iterable[TestResult],
        passed: list[tuple[TestResult, bool]],
        inventory: Inventory,
    ) -> None:
        self._store = store
        update = config.stash[options.KEY].update
        # Each result, and whether it replaces the test's entry instead of adding to it.
        self._passed = [(result, update and is_whole) for result, is_whole in passed]
        self._versions: dict[str, Versions] = {r.place.folder: r.versions for r in results}
        self._stored = {
            Place(folder, content.file.module, test): entry
            for folder, versions in self._versions.items()
            for _, content in store.contents(folder, versions.series)
            for test, entry in content.every_entry().items()
        }
        self._update, self._start = update, config.invocation_params.dir
        self._gone = list(_gone_tests(config, self._stored, inventory))
        self.is_full_update = update and not inventory.deselected

    def obsolete_names(self) -> list[str]:
        """Name the stored tests that are gone, and the checks that this update drops."""
        names = [_name(place) for place in self._gone]
        for result, replaces in self._passed:
            for kind, name in self._stored.get(result.place, Entry()).checks:
                if replaces and name not in result.recorded.of(kind):
                    names.append(f"{_name(result.place)}, {kind} check {name}")
        return sorted(names)

    def write(self, drop: bool) -> Iterator[Path]:
        """Yield each file as it is updated. With `drop`, remove the tests that are gone.

        Raise `BaselineError` at the end if a merge conflict remains.
        """
        entries: dict[tuple[str, str], dict[str, Entry]] = collections.defaultdict(dict)
        dropped: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        merged: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        for result, replaces in self._passed:
            place = result.place
            file = place.folder, place.module
            # An empty entry keeps the checks stored under another torch from counting as lost.
            if result.recorded.checks or (replaces and result.inherited):
                entries[file][place.test] = entry_of(result, result.recorded, replaces)
                if not replaces:
                    merged[file].add(place.test)
            elif replaces and place in self._stored:
                dropped[file].add(place.test)
        if drop:
            for place in self._gone:
                dropped[place.folder, place.module].add(place.test)

        for file in sorted({*entries, *dropped}):
            versions = self._versions[file[0]]
            yield self._store.update(*file, versions, entries[file], dropped[file], merged[file])
        yield from self._finish_merges()

    def _finish_merges(self) -> Iterator[Path]:
        """In an update, rewrite each file whose markers hide no conflict. Name what is left."""
        paths = set(self._store.with_conflict_markers())
        for folder, versions in self._versions.items():
            contents = self._store.contents(folder, versions.series)
            paths.update(path for path, content in contents if content.conflicts)
        lines = []
        for path in sorted(paths):
            with files.locked(path) if self._update else contextlib.nullcontext():
                if not (content := baseline_file.read(path)):
                    continue
                if self._update and not content.conflicts:
                    baseline_file.write(path, content)
                    yield path
                    continue
            lines.append(f"  {os.path.relpath(path, self._start)}")
            lines += (f"    {content.file.module}::{test}" for test in content.conflicts)
        if lines:
            title = (
                "these baselines have merge conflicts, and still need a run of "
                "pytest --padmm --padmm-update, with the target and the torch in their path:"
            )
            raise BaselineError("\n".join([title, *lines]))


def _gone_tests(
    config: pytest.Config, stored: dict[Place, Entry], inventory: Inventory
) -> Iterator[Place]:
    """Yield the stored tests of this rootdir that no longer exist."""
    own_roots = {node_ids.root_from_baselines(config)}
    baselines = config.stash[options.KEY].baselines.resolve()
    if baselines.is_relative_to(config.stash[node_ids.ROOT].resolve()):
        own_roots.add(None)  # an entry with no rootdir belongs to the one around the baselines
    existing = {module: set(tests) for module, tests in inventory.modules.items()}
    for module in {place.module for place in stored}:
        if node_ids.is_deleted(config, module):
            existing[module] = set()
    for place, entry in stored.items():
        tests = existing.get(place.module)  # None if the module was not collected whole
        if entry.root in own_roots and tests is not None and place.test not in tests:
            yield place


def _name(place: Place) -> str:
    return f"{place.folder}: {place.module}::{place.test}"
