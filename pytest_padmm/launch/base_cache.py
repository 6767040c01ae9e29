"""Keep the base's results, by its commit and everything else that they depend on."""

import contextlib
import hashlib
import os
import platform
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from .. import files
from ..errors import BaselineError, UsageError
from ..gate.schema.base import BaseResults
from . import ignored_files
from .history import GitHistory

# Variables that differ between two runs of a CI job or two shells, and that no step depends on.
_VOLATILE = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|GITLAB|CIRCLE|BUILDKITE|GIT)_.*"
    r"|(SSH|XDG|TERM|TMUX|VSCODE|DBUS|SYSTEMD)(_.*)?|(TORCHINDUCTOR|TRITON)_CACHE_DIR"
    r"|(PYTEST_(CURRENT|XDIST|DEBUG)|COV_CORE|Image).*|.*(SESSION_ID|_PID|(SESSION|ACCESS)_TOKEN)"
    r"|_|PWD|OLDPWD|SHLVL|TMPDIR|COLUMNS|LINES|HOSTNAME|WINDOWID|INVOCATION_ID|JOURNAL_STREAM"
)
# A build rewrites these at every commit.
_VERSION_FILE = re.compile(r".*/(_*version_*\.py|[^/]*\.(egg|dist)-info/[^/]*)")
_KEPT_S = 30 * 24 * 3600
_WHOLE_BYTES = 64 << 20  # a larger file is known by its size and its time
_TREE = "<tree>"  # stands for the working tree's path, so that clones share the cache


class _Cached(msgspec.Struct):
    results: BaseResults
    reads: dict[str, str]  # a digest of each file that the base read and that its commit lacks
    ignored: set[str]  # the ignored files that there were, since it may have looked for another


class BaseCache:
    """The file for one commit in one environment. `facts` are its packages and settings."""

    def __init__(
        self, history: GitHistory, commit: str, variables: Mapping[str, str], facts: object
    ) -> None:
        self._history, self._started = history, time.time()
        stable = sorted(item for item in variables.items() if not _VOLATILE.fullmatch(item[0]))
        described = repr((sys.version, platform.machine(), stable, facts))
        digest = hashlib.sha256(ascii(described.replace(str(history.top), _TREE)).encode())
        home = Path(variables.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self._path = home / "pytest-padmm" / f"{commit}-{digest.hexdigest()[:24]}.json"
        # Both are the start of a path in JSON.
        self._in_tree = files.as_json(f"{history.top}/")[:-1]
        self._portable = f'"{_TREE}/'.encode()

    def read(self) -> BaseResults:
        """Return the results, and discard them if a file that they depend on has changed."""
        cached = self._read()
        if cached.results.modules and not cached.ignored >= ignored_files.listing(self._history):
            self.clear()
            return BaseResults()
        return cached.results

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def add(self, results: BaseResults, reads: Iterable[Path]) -> None:
        """Add results, unless a file that they read changed meanwhile, or the write fails."""
        inputs = [path for path in reads if not _VERSION_FILE.fullmatch(str(path))]
        with contextlib.suppress(BaselineError, UsageError, OSError), self._updating() as cached:
            if all(path.stat().st_ctime <= self._started for path in inputs):
                cached.results.update(results)
                cached.reads |= {str(path): _digest(path) for path in inputs}

    def finish(self) -> None:
        """Note the ignored files that the run itself has written, and remove old results."""
        self.add(BaseResults(), ())
        with contextlib.suppress(OSError):
            for path in self._path.parent.glob("*-*.json"):
                if path.stat().st_mtime < time.time() - _KEPT_S:
                    path.unlink()

    @contextlib.contextmanager
    def _updating(self) -> Iterator[_Cached]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(self._path):
            yield (cached := self._read())
            cached.ignored |= ignored_files.listing(self._history)
            text = files.as_json(cached).replace(self._in_tree, self._portable)
            files.save(self._path, text, "cache")

    def _read(self) -> _Cached:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            text = self._path.read_bytes().replace(self._portable, self._in_tree)
            cached = msgspec.json.decode(text, type=_Cached)
            if all(_digest(Path(path)) == digest for path, digest in cached.reads.items()):
                return cached
        return _Cached(BaseResults(), {}, set())


def _digest(path: Path) -> str:
    facts = path.stat()
    if facts.st_size > _WHOLE_BYTES:
        return f"{facts.st_size} {facts.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()
