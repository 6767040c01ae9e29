"""A folder of baselines: `<target or card>/torch-<major.minor>/<test module>.json`."""

import hashlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from . import files
from .records import FORMAT, BaselineFile, Entry, Kind, Place, Versions

Series = tuple[int, int]
_SERIES_FOLDER = re.compile(r"torch-(\d+)\.(\d+)")


@dataclass(frozen=True)
class Stored:
    """A check's baseline, and the torch that it was recorded with."""

    record: Any
    torch: str


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._read: dict[Path, BaselineFile | None] = {}

    def find(self, place: Place, series: Series, kind: Kind, name: str) -> Stored | None:
        """A check's baseline from this torch, or the nearest older one, or the nearest newer.

        The search is for each check, so updating one test on a new torch leaves the rest gated.
        """
        known = self._series(place.folder)
        older = sorted((each for each in known if each <= series), reverse=True)
        for each in older + sorted(set(known) - set(older)):
            content = self._content(self.path(place.folder, each, place.module))
            if content and (entry := content.tests.get(place.test)):
                checks = getattr(entry, kind)
                if name in checks:
                    return Stored(checks[name], content.versions.torch)
        return None

    def contents(self, folder: str, series: Series) -> Iterator[BaselineFile]:
        """Every file that one torch has for a target or card."""
        for path in sorted(self._folder(folder, series).rglob("*.json")):
            if content := self._content(path):
                yield content

    def update(
        self,
        folder: str,
        module: str,
        versions: Versions,
        entries: Mapping[str, Entry],
        dropped: Collection[str],
        merge: bool,
    ) -> Path:
        """Replace some tests' entries in one file, or with `merge` add checks to them."""
        path = self.path(folder, versions.series, module)
        key = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
        with FileLock(Path(tempfile.gettempdir(), f"padmm-{key}.lock"), mode=0o666):
            before = files.read(path)
            tests = dict(before.tests) if before else {}
            for test, entry in entries.items():
                tests[test] = tests.get(test, Entry()).merged(entry) if merge else entry
            tests = {
                k: entry for k, entry in tests.items() if k not in dropped and entry != Entry()
            }
            if tests:
                recorded = versions if entries or not before else before.versions
                files.write(path, BaselineFile(FORMAT, module, recorded, tests))
            else:
                files.remove(path)
        self._read.pop(path, None)
        return path

    def path(self, folder: str, series: Series, module: str) -> Path:
        # A module outside the rootdir still gets a file inside the store.
        parts = ("__" if part == ".." else part for part in PurePosixPath(module).parts)
        return self._folder(folder, series).joinpath(*parts).with_suffix(".json")

    def _folder(self, folder: str, series: Series) -> Path:
        return self.root / folder / f"torch-{series[0]}.{series[1]}"

    def _series(self, folder: str) -> list[Series]:
        names = (
            _SERIES_FOLDER.fullmatch(path.name) for path in (self.root / folder).glob("torch-*")
        )
        return [(int(name[1]), int(name[2])) for name in names if name]

    def _content(self, path: Path) -> BaselineFile | None:
        if path not in self._read:
            self._read[path] = files.read(path)
        return self._read[path]


def card_folder(card_name: str) -> str:
    """For example `nvidia-h100-80gb-hbm3`."""
    return re.sub(r"[^a-z0-9]+", "-", card_name.lower()).strip("-")
