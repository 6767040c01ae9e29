"""A folder of baselines: `<target or GPU>/torch-<major.minor>/<test module>.json`."""

import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from .. import files
from ..rules.releases import Series
from .schema import upgrade
from .schema.baselines import FORMAT, BaselineFile, Entry, Place, Versions
from .schema.results import TestResult

_SERIES_FOLDER = re.compile(r"torch-(\d+)\.(\d+)")


@dataclass(frozen=True)
class Stored:
    """A check's baseline, and the torch that it was recorded with."""

    record: Any
    torch: str


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._content = functools.cache(read)
        self._nearest = functools.cache(self._paths_nearest_first)

    def find(self, place: Place, series: Series, kind: str, name: str) -> Stored | None:
        """Find a check's baseline under this torch, else the nearest older, else the nearest newer.

        The search is for each check, so updating one test on a new torch leaves the rest gated.
        """
        for entry, versions in self.entries(place, series):
            if name in entry.of(kind):
                return Stored(entry.of(kind)[name], versions.torch)
        return None

    def entries(self, place: Place, series: Series) -> Iterator[tuple[Entry, Versions]]:
        """Yield a test's entry under each torch that has one, nearest first."""
        for path in self._nearest(place.folder, series, place.module):
            content = self._content(path)
            if content and place.test in content.tests:
                yield content.tests[place.test], content.versions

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

    def contents(self, folder: str, series: Series) -> Iterator[BaselineFile]:
        """Yield every file of a target or GPU under one torch."""
        for path in sorted(self._folder(folder, series).rglob("*.json")):
            if content := self._content(path):
                yield content

    def tests_under(self, path: str, folder: str, series: Series) -> Iterator[tuple[str, Entry]]:
        """Yield the id and the entry of each test in a module or folder, on the nearest torch."""
        for file in self._nearest(folder, series, path):
            in_folder = sorted(file.with_name(PurePosixPath(path).name).rglob("*.json"))
            contents = list(filter(None, map(self._content, [file, *in_folder])))
            for content in contents:
                for test, entry in content.tests.items():
                    yield f"{content.module}::{test}", entry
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
            before = read(path)
            tests = dict(before.tests) if before else {}
            for test, entry in entries.items():
                adds = test in merged and test in tests
                tests[test] = tests[test].merged(entry) if adds else entry
            tests = {test: entry for test, entry in tests.items() if test not in dropped}
            if tests or path.is_symlink():
                recorded = versions if entries or not before else before.versions
                write(path, BaselineFile(FORMAT, module, recorded, tests))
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
    """Read a baseline file, or return None if there is none."""
    if not os.path.lexists(path):
        return None
    return files.load(path, BaselineFile, FORMAT, "baseline", upgrade=upgrade.baseline_file)


def write(path: Path, content: BaselineFile) -> None:
    files.save(path, files.encoded(content), "baseline", files.MAX_BYTES)


def entry_of(result: TestResult, checks: Entry, whole: bool) -> Entry:
    """Make the entry to store for a test. `whole` says that `checks` are all of its checks."""
    partial = result.inherited and not whole
    return replace(checks, conclusive=result.conclusive, partial=partial, root=result.root)
