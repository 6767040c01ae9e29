"""The merge base as a test sees it: its results, and the changes that the branch accepts."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from ...errors import BaselineError
from ...gate.schema.base import BaseResults, BaseTest
from ...gate.schema.baselines import Place
from ...gate.store import Store
from ...launch.history import GitHistory, Trailer
from ...rules.releases import Series
from ..config import base_request

BASE = pytest.StashKey["Base"]()


class Base:
    """`folder` is scratch space that all of the run's processes share."""

    def __init__(self, history: GitHistory, commit: str, folder: Path) -> None:
        self.history, self.commit, self.folder = history, commit, folder
        self.results_path = folder / "results.json"
        self.wait_for_results: Callable[[], object] = lambda: None  # while the base still runs
        self._store_at = functools.cache(self._export_store)

    @functools.cached_property
    def trailers(self) -> list[Trailer]:
        return self.history.trailers(self.commit)

    @functools.cached_property
    def changes(self) -> dict[str, str]:
        return self.history.changes(self.commit)

    def test(self, key: str) -> BaseTest:
        """Return a test's result at the base. That of a new test is empty."""
        if self._results is None:
            return BaseTest(failure="its results did not reach this process")
        return self._results.tests.get(key, BaseTest())

    def trailer_for(self, *ids: str) -> str | None:
        """Return the newest commit whose trailer accepts the changes of a test with these ids."""
        return next((each.commit for each in self.trailers if each.matches(ids)), None)

    def update_of(
        self, own: Store, place: Place, series: Series, check: tuple[str, str]
    ) -> str | None:
        """Return the commit in which the branch updated a check's baseline, or None if it did not.

        The result is empty if the update is not committed yet.
        """

        def record(store: Store) -> Any:
            try:
                found = store.find(place, series, *check)
            except BaselineError:  # the branch has repaired the file
                return BaselineError
            return found and found.record

        root = own.root.resolve()
        if not root.is_relative_to(self.history.top):
            return None
        folder = root.relative_to(self.history.top).as_posix()
        now = record(own)
        if now == record(self._store_at(self.commit, folder)):
            return None
        if now != record(self._store_at("HEAD", folder)):
            is_seen_by_git = self.history.paths("status", "--porcelain", "-uall", "--", folder)
            return "" if is_seen_by_git else None
        updated_in = self.history.commit("HEAD")
        for commit in self.history.commits_since(self.commit, folder):
            if record(self._store_at(commit, folder)) != now:
                break
            updated_in = commit
        return updated_in

    @functools.cached_property
    def _results(self) -> BaseResults | None:
        self.wait_for_results()
        if not self.results_path.exists():
            return None
        return base_request.read(self.results_path, BaseResults)

    def _export_store(self, commit: str, folder: str) -> Store:
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        tree = f"{commit}:" if folder == "." else f"{commit}:{folder}"
        if self.history.git("cat-file", "-t", tree, check=False) == "tree":
            self.history.export(tree, scratch / "baselines", scratch / "index")
        return Store(scratch / "baselines")
