"""Keep the base's results, by its commit and everything else that they depend on."""

import contextlib
import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from .. import files
from ..errors import BaselineError
from ..gate.schema.base import BaseResults

# Variables that differ between two runs of a CI job or two shells, and that no step depends on.
_PASSING = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|GITLAB|CIRCLE|BUILDKITE|SSH|XDG|TERM|TMUX|VSCODE|DBUS|SYSTEMD|GIT)(_.*)?"
    r"|(PYTEST_(CURRENT|XDIST|DEBUG)|COV_CORE|Image).*|.*(CACHE_DIR|SESSION_ID|_PID|TOKEN)"
    r"|_|PWD|OLDPWD|SHLVL|TMPDIR|COLUMNS|LINES|HOSTNAME|WINDOWID|INVOCATION_ID|JOURNAL_STREAM"
)
# A build rewrites these at every commit.
_VERSION_FILE = re.compile(r".*/(_*version_*\.py|[^/]*\.(egg|dist)-info/[^/]*)")
_KEPT_S = 30 * 24 * 3600
_WHOLE_BYTES = 64 << 20  # a larger file is known by its size and its time


class _Cached(msgspec.Struct):
    results: BaseResults
    reads: dict[str, str]  # a digest of each file that the base read and that its commit lacks


class BaseCache:
    """The file for one commit in one environment. `facts` are its packages and settings."""

    def __init__(self, commit: str, variables: Mapping[str, str], facts: object) -> None:
        lasting = sorted(item for item in variables.items() if not _PASSING.fullmatch(item[0]))
        described = repr((sys.version, platform.machine(), lasting, facts))
        home = Path(variables.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        digest = hashlib.sha256(described.encode()).hexdigest()[:24]
        self._path = home / "pytest-padmm" / f"{commit}-{digest}.json"

    def read(self) -> BaseResults:
        return self._read().results

    def add(self, results: BaseResults, reads: Iterable[Path]) -> None:
        """Add results, and remove old files. A cache that cannot be written is done without."""
        with contextlib.suppress(BaselineError, OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with files.locked(self._path):
                cached = self._read()
                cached.results.update(results)
                lasting = (path for path in reads if not _VERSION_FILE.fullmatch(str(path)))
                cached.reads |= {str(path): _digest(path) for path in lasting}
                files.save(self._path, files.as_json(cached), "cache")
            for path in self._path.parent.glob("*-*.json"):
                if path.stat().st_mtime < time.time() - _KEPT_S:
                    path.unlink()

    def _read(self) -> _Cached:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            cached = msgspec.json.decode(self._path.read_bytes(), type=_Cached)
            if all(_digest(Path(path)) == digest for path, digest in cached.reads.items()):
                return cached
        return _Cached(BaseResults(), {})


def _digest(path: Path) -> str:
    facts = path.stat()
    if facts.st_size > _WHOLE_BYTES:
        return f"{facts.st_size} {facts.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()
