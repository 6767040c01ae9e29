"""A folder of baselines: `<target or GPU>/torch-<major.minor>/<test module>.json`."""

import contextlib
import functools
import hashlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from ..errors import BaselineError
from ..rules.releases import Series
from .schema import files
from .schema.baselines import FORMAT, BaselineFile, Entry, Place, Versions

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
        self._nearest = functools.cache(self._nearest_first)

    def find(self, place: Place, series: Series, kind: str, name: str) -> Stored | None:
        """A check's baseline from this torch, or the nearest older one, or the nearest newer.

        The search is for each check, so updating one test on a new torch leaves the rest gated.
        """
        for path in self._nearest(place.folder, series, place.module):
            content = self._content(path)
            if content and (entry := content.tests.get(place.test)):
                checks = entry.of(kind)
                if name in checks:
                    return Stored(checks[name], content.versions.torch)
        return None

    def folders(self) -> set[str]:
        """The targets and GPUs that it has baselines for."""
        return {path.parent.name for path in self.root.glob("*/torch-*")}

    def contents(self, folder: str, series: Series) -> Iterator[BaselineFile]:
        """Every file that one torch has for a target or GPU."""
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
        with _locked(path):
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
        self._nearest.cache_clear()
        return path

    def path(self, folder: str, series: Series, module: str) -> Path:
        # A module outside the rootdir still gets a file inside the store.
        parts = ("__" if part == ".." else part for part in PurePosixPath(module).parts)
        return self._folder(folder, series).joinpath(*parts).with_suffix(".json")

    def _folder(self, folder: str, series: Series) -> Path:
        return self.root / folder / f"torch-{series[0]}.{series[1]}"

    def _nearest_first(self, folder: str, series: Series, module: str) -> list[Path]:
        names = (
            _SERIES_FOLDER.fullmatch(path.name) for path in (self.root / folder).glob("torch-*")
        )
        known = {(int(name[1]), int(name[2])) for name in names if name}
        older = sorted((each for each in known if each <= series), reverse=True)
        return [self.path(folder, each, module) for each in older + sorted(known - set(older))]

    def _content(self, path: Path) -> BaselineFile | None:
        if path not in self._read:
            self._read[path] = files.read(path)
        return self._read[path]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    key = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
    try:
        with FileLock(Path(tempfile.gettempdir(), f"padmm-{key}.lock"), mode=0o666):
            yield
    except OSError as error:
        raise BaselineError(f"cannot lock the baseline {path}: {error}") from None


def gpu_folder(gpu_name: str) -> str:
    """For example `nvidia-h100-80gb-hbm3`."""
    return re.sub(r"[^a-z0-9]+", "-", gpu_name.lower()).strip("-")
