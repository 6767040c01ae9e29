"""The hooks of `--padmm-base`. The base runs once, when the tests have been collected."""

import fnmatch
import itertools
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
from ...launch import dependencies, installed
from ...launch.history import GitHistory
from ..checks.base import BASE, Base
from ..config import base_request, node_ids, options, targets
from .at_base import is_switched_off
from .base_run import BaseRun

_SELECTION = "selection.json"


class _Selection(msgspec.Struct):
    """The selected tests, each named as `<module>::<test>`."""

    files: dict[str, str] = {}  # the path of each module
    ids: dict[str, str] = {}  # pytest's id of each test that may have checks
    without_fixtures: set[str] = set()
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
        watches = self._config.stash[options.KEY].watch
        for item in session.items:
            selection.files[node_ids.module_name(self._config, item.path)] = str(item.path)
            if not (watches or "padmm_target" in getattr(item, "fixturenames", ())):
                selection.without_fixtures.add(node_ids.key(item))
            elif self._may_run(item):
                selection.ids[node_ids.key(item)] = item.nodeid
                selection.targets = targets.chosen(self._config)
        base_request.write(self._config.stash[BASE].folder / _SELECTION, selection)

    def _may_run(self, item: pytest.Item) -> bool:
        conditions = [each for mark in item.iter_markers("skipif") for each in mark.args]
        if is_switched_off(item) or any(each is True for each in conditions):
            return False
        target = item.callspec.params.get("padmm_target") if hasattr(item, "callspec") else None
        return target is None or target in targets.chosen(self._config)


class BaseController:
    """Find the merge base, run it, and leave its results where each test reads them."""

    def __init__(self, config: pytest.Config, revision: str) -> None:
        self._config, self._revision = config, revision
        folder = Path(tempfile.mkdtemp(prefix="padmm-base-")).resolve()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        try:
            history = _history(config)
            self._base = config.stash[BASE] = Base(history, history.merge_base(revision), folder)
            self._changes = self._base.changes
            installed.refuse_stale_copy(history, self._changes)
        except UsageError as error:
            raise pytest.UsageError(f"--padmm-base: {error}") from None
        self._base.wait_for_results = self._wait
        self._selection: _Selection | None = None
        self._run: BaseRun | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        base = self._base
        node.workerinput["padmm_base"] = str(base.history.top), base.commit, str(base.folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._start_once()
        self._wait()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        stops = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not (stops or options.is_dry_run(self._config)):
            self._start_once()
            if not self._can_run_beside_base(session.items):
                self._wait()

    def summary(self, inventory: Inventory) -> BaseSummary:
        base, selection = self._base, self._selection or _Selection()
        ids = [*selection.ids, *selection.ids.values()]
        modules = self._run.results.modules if self._run else {}
        removed = (
            key
            for key in itertools.chain(*modules.values())
            if key in selection.without_fixtures or self._is_deleted(key, inventory)
        )
        unused = (each for each in base.trailers if not (each.matches(ids) or each.is_misplaced))
        return BaseSummary(
            base.commit,
            printable(self._revision),
            bool(self._run and self._run.was_cached),
            tuple(dependencies.changes(base.history, base.commit, self._changes)),
            tuple(sorted(removed)),
            tuple(dict.fromkeys(each.text for each in unused)) if self._selection else (),
            is_unchanged=not self._changes,
            misplaced_trailers=tuple(each.text for each in base.trailers if each.is_misplaced),
        )

    def _is_deleted(self, key: str, inventory: Inventory) -> bool:
        module, _, test = key.partition("::")
        if module in inventory.modules:  # it was collected whole
            return test not in inventory.modules[module]
        return node_ids.is_deleted(self._config, module)

    def _can_run_beside_base(self, items: list[pytest.Item]) -> bool:
        """Return True for one step on a simulated GPU, which needs little memory and no clock.

        With more tests, the first would wait for all of the base's, and might run out of time.
        """
        if len(items) != 1 or "gpu_step" not in getattr(items[0], "fixturenames", ()):
            return False
        return "cuda" not in targets.chosen(self._config) and len(os.sched_getaffinity(0)) > 1

    def _start_once(self) -> None:
        path = self._base.folder / _SELECTION
        if self._selection is not None or not path.exists():
            return
        self._selection = chosen = base_request.read(path, _Selection)
        if not chosen.ids:
            return
        self._run = BaseRun(self._config, self._modules(chosen), set(chosen.ids), chosen.targets)
        if self._run.is_needed:
            if terminal := self._config.pluginmanager.getplugin("terminalreporter"):
                terminal.write_line(
                    f"padmm: running the tests at the base, {self._base.commit[:7]}"
                )
                terminal.flush()
            self._run.start()

    def _wait(self) -> None:
        """Wait for the base, and write its results."""
        if self._selection is not None and not self._base.results_path.exists():
            results = self._run.wait() if self._run else BaseResults()
            base_request.write(self._base.results_path, results)

    def _modules(self, selection: _Selection) -> dict[str, str]:
        """Return the modules to collect at the base: those with checks, and the changed ones."""
        history, patterns = self._base.history, self._config.getini("python_files")
        checking = {key.partition("::")[0] for key in selection.ids}
        files = dict(selection.files)
        for path in (history.top / name for name, change in self._changes.items() if change == "D"):
            module = node_ids.module_name(self._config, path)
            is_test = any(fnmatch.fnmatch(path.name, each) for each in patterns)
            if is_test and node_ids.is_deleted(self._config, module):
                files[module] = str(path)
        modules = {}
        for module, file in files.items():
            name = Path(os.path.relpath(Path(file).resolve(), history.top)).as_posix()
            if name not in self._changes:
                is_wanted = module in checking
            else:  # unless the branch adds it
                is_wanted = bool(history.paths("ls-tree", self._base.commit, "--", name))
            if is_wanted:
                modules[module] = file
        return modules


def _history(config: pytest.Config) -> GitHistory:
    """Return the repository around the rootdir, or else around the folder that pytest ran in."""
    try:
        return GitHistory.around(config.stash[node_ids.ROOT])
    except UsageError:
        return GitHistory.around(config.invocation_params.dir)
