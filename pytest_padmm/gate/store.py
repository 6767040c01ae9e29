"""A folder of baselines: `<target or GPU>/torch-<major.minor>/<test module>.json`."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from msgspec.structs import replace

from .. import files
from ..errors import BaselineError
from ..rules.releases import Series
from . import baseline_file, cost_entries
from .baseline_file import Content
from .schema.baselines import FORMAT, BaselineFile, Entry, Place, Versions
from .schema.results import TestResult

_SERIES_FOLDER = re.compile(r"torch-(\d+)\.(\d+)")


class Reference(NamedTuple):
    """A record to judge a check against: its stored baseline, or its result at the merge base."""

    record: Any
    versions: Versions
    is_base: bool = False


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._content = functools.cache(baseline_file.read)
        self._nearest = functools.cache(self._paths_nearest_first)

    def find(self, place: Place, series: Series, kind: str, name: str) -> Reference | None:
        """Find a check's baseline under this torch, else the nearest older, else the nearest newer.

        The search is for each check, so updating one test on a new torch leaves the rest gated.
        """
        for entry, versions in self.entries(place, series):
            if name in entry.of(kind):
                return Reference(entry.of(kind)[name], versions)
        return None

    def entries(self, place: Place, series: Series) -> Iterator[tuple[Entry, Versions]]:
        """Yield a test's entry under each torch that has one in no conflict, nearest first."""
        for path in self._nearest(place.folder, series, place.module):
            content = self._content(path)
            if content and (entry := content.file.tests.get(place.test)):
                yield entry, entry.versions or content.file.versions

    def expected(self, place: Place, series: Series) -> Entry:
        """Return the checks that a test made when it was last recorded, on the nearest torch."""
        found = None
        for entry, _ in self.entries(place, series):
            found = entry.merged(entry if found is None else found)
            if not found.partial:
                break
        return found or Entry()

    def folders(self) -> set[str]:
        """Return the targets and GPUs that have baselines."""
        return {path.parent.name for path in self.root.glob("*/torch-*")}

    def contents(self, folder: str, series: Series) -> Iterator[tuple[Path, Content]]:
        """Yield every file of a target or GPU under one torch."""
        for path in sorted(self._folder(folder, series).rglob("*.json")):
            if content := self._content(path):
                yield path, content

    def with_conflict_markers(self) -> list[Path]:
        """Return the files of any target and torch in which a merge left its markers."""
        return sorted(filter(baseline_file.has_markers, self.root.glob("*/torch-*/**/*.json")))

    def tests_under(self, path: str, folder: str, series: Series) -> Iterator[tuple[str, Entry]]:
        """Yield the id and the entry of each test in a module or folder, on the nearest torch."""
        for file in self._nearest(folder, series, path):
            in_folder = sorted(file.with_name(PurePosixPath(path).name).rglob("*.json"))
            contents = list(filter(None, map(self._content, [file, *in_folder])))
            for content in contents:
                for test, entry in content.file.tests.items():
                    yield f"{content.file.module}::{test}", entry
            if contents:
                return

    def update(
        self,
        folder: str,
        module: str,
        versions: Versions,
        entries: Mapping[str, Entry],
        dropped: Collection[str],
        merged: Collection[str],
    ) -> Path:
        """Replace or drop tests' entries in one file. Those in `merged` keep their other checks."""
        path = self.path(folder, versions.series, module)
        with files.locked(path):
            empty = Content(BaselineFile(FORMAT, module, versions, {}))
            content = baseline_file.read(path) or empty
            kept = content.every_entry().keys() - {*entries, *dropped}
            is_mixed = bool(kept) and not versions.is_same_build(content.file.versions)
            for test, entry in entries.items():
                entry = replace(entry, versions=versions if is_mixed else None)
                if old := content.file.tests.get(test):
                    entry = cost_entries.keeping_unchanged(old, entry)
                    content.put(test, old.merged(entry) if test in merged else entry)
                elif test not in merged or set(entry.checks) >= content.checks_in_text(test):
                    content.put(test, entry)
            for test in dropped:
                content.remove(test)
            if content.every_entry() or path.is_symlink():
                recorded = versions if entries and not is_mixed else content.file.versions
                content.file = replace(content.file, module=module, versions=recorded)
                baseline_file.write(path, content)
            else:
                files.remove(path)
        self._content.cache_clear()
        self._nearest.cache_clear()
        return path

    def path(self, folder: str, series: Series, module: str) -> Path:
        # A module outside the rootdir still gets a file inside the store.
        parts = ("__" if part == ".." else part for part in PurePosixPath(module).parts)
        return self._folder(folder, series).joinpath(*parts).with_suffix(".json")

    def _folder(self, folder: str, series: Series) -> Path:
        return self.root / folder / f"torch-{series[0]}.{series[1]}"

    def _paths_nearest_first(self, folder: str, series: Series, module: str) -> list[Path]:
        names = (_SERIES_FOLDER.fullmatch(path.name) for path in (self.root / folder).glob("*"))
        known = {(int(name[1]), int(name[2])) for name in names if name}
        older = sorted((each for each in known if each <= series), reverse=True)
        return [self.path(folder, each, module) for each in older + sorted(known - set(older))]


def read(path: Path) -> BaselineFile | None:
    """Read a baseline file that must have no conflict, or return None if there is none."""
    content = baseline_file.read(path)
    if content and content.conflicts:
        raise BaselineError(f"cannot read the baseline {path}: it has merge conflicts")
    return content.file if content else None


def write(path: Path, file: BaselineFile) -> None:
    baseline_file.write(path, Content(file))


def entry_of(result: TestResult, checks: Entry, whole: bool) -> Entry:
    """Make the entry to store for a test. `whole` says that `checks` are all of its checks."""
    partial = result.inherited and not whole
    observed = result.observed.cost  # which has the run's rates
    totals = {name: cost_entries.totals(observed.get(name, c)) for name, c in checks.cost.items()}
    return replace(
        checks, totals=totals, conclusive=result.conclusive, partial=partial, root=result.root
    )
