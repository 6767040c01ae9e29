"""The hooks of `--padmm-base`. The base runs once, between collection and the first test."""

import fnmatch
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ...errors import UsageError
from ...files import printable
from ...gate.schema.base import BaseResults, BaseSummary
from ...gate.schema.results import Inventory
from ...launch import dependencies
from ...launch.history import GitHistory
from ..checks.base import BASE, Base
from ..config import base_request, node_ids, options, targets
from .at_base import is_switched_off
from .base_run import BaseRun

_SELECTION = "selection.json"


class _Selection(msgspec.Struct):
    """The selected tests that may have checks."""

    files: dict[str, str] = {}  # the path of each module
    ids: dict[str, str] = {}  # pytest's id of each test, by `<module>::<test>`
    targets: list[str] = []


class BaseSelector:
    """Write down the selected tests. Under xdist, only the workers know them."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        if given := getattr(config, "workerinput", {}).get("padmm_base"):
            top, commit, folder = given
            config.stash[BASE] = Base(GitHistory(Path(top)), commit, Path(folder))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selection = _Selection()
        for item in filter(self._may_check, session.items):
            selection.files[node_ids.module_name(self._config, item.path)] = str(item.path)
            selection.ids[node_ids.key(item)] = item.nodeid
            selection.targets = targets.chosen(self._config)
        base_request.write(self._config.stash[BASE].folder / _SELECTION, selection)

    def _may_check(self, item: pytest.Item) -> bool:
        chosen = self._config.stash[options.KEY]
        if not (chosen.watch or "padmm_target" in getattr(item, "fixturenames", ())):
            return False
        conditions = [each for mark in item.iter_markers("skipif") for each in mark.args]
        if is_switched_off(item) or any(each is True for each in conditions):
            return False
        target = item.callspec.params.get("padmm_target") if hasattr(item, "callspec") else None
        return target is None or target in targets.chosen(self._config)


class BaseController:
    """Find the merge base, run it, and leave its results where each test reads them."""

    def __init__(self, config: pytest.Config, revision: str) -> None:
        self._config, self._revision = config, revision
        try:
            history = _history(config)
            commit = history.merge_base(revision)
            self._changes = history.changes(commit)
        except UsageError as error:
            raise pytest.UsageError(f"--padmm-base: {error}") from None
        folder = Path(tempfile.mkdtemp(prefix="padmm-base-")).resolve()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        self._base = config.stash[BASE] = Base(history, commit, folder)
        self._run = BaseRun(config, self._base, self._changes, self._show)
        self._selection: _Selection | None = None
        self._results = BaseResults()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        base = self._base
        node.workerinput["padmm_base"] = str(base.history.top), base.commit, str(base.folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._run_once()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        stops = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not (stops or options.is_dry_run(self._config)):
            self._run_once()

    def summary(self, inventory: Inventory) -> BaseSummary:
        base, selected = self._base, self._selection.ids if self._selection else {}
        ids = [*selected, *selected.values()]
        at_base = (key for keys in self._results.modules.values() for key in keys)
        removed = [key for key in at_base if self._is_removed(key, inventory)]
        unused = dict.fromkeys(each.text for each in base.trailers if not each.matches(ids))
        return BaseSummary(
            base.commit,
            printable(self._revision),
            self._run.was_cached,
            tuple(dependencies.changes(base.history, base.commit, self._changes)),
            tuple(sorted(removed)),
            tuple(unused),
            is_unchanged=not self._changes,
        )

    def _is_removed(self, key: str, inventory: Inventory) -> bool:
        module, _, test = key.partition("::")
        if module in inventory.modules:  # it was collected whole
            return test not in inventory.modules[module]
        return node_ids.is_deleted(self._config, module)

    def _run_once(self) -> None:
        path = self._base.folder / _SELECTION
        if self._selection is not None or not path.exists():
            return
        self._selection = chosen = msgspec.json.decode(path.read_bytes(), type=_Selection)
        if chosen.ids:
            files = {name: file for name, file in chosen.files.items() if self._is_at_base(file)}
            files |= self._deleted_modules()
            self._results = self._run.results(files, set(chosen.ids), chosen.targets)
        base_request.write(self._base.results_path, self._results)

    def _is_at_base(self, file: str) -> bool:
        """Return False for a module that the branch adds."""
        history, path = self._base.history, Path(file).resolve()
        name = Path(os.path.relpath(path, history.top)).as_posix()
        if name not in self._changes:
            return True
        return bool(history.paths("ls-tree", self._base.commit, "--", name))

    def _deleted_modules(self) -> dict[str, str]:
        top, patterns = self._base.history.top, self._config.getini("python_files")
        paths = [top / name for name, change in self._changes.items() if change == "D"]
        modules = {
            node_ids.module_name(self._config, path): str(path)
            for path in paths
            if any(fnmatch.fnmatch(path.name, each) for each in patterns)
            and self._is_at_base(str(path))
        }
        return {
            name: path for name, path in modules.items() if node_ids.is_deleted(self._config, name)
        }

    def _show(self, text: str) -> None:
        if terminal := self._config.pluginmanager.getplugin("terminalreporter"):
            terminal.write_line(f"padmm: {text}")
            terminal.flush()


def _history(config: pytest.Config) -> GitHistory:
    """Return the repository around the rootdir, or else around the folder that pytest ran in."""
    try:
        return GitHistory.around(config.stash[node_ids.ROOT])
    except UsageError:
        return GitHistory.around(config.invocation_params.dir)
