"""The plugin objects that `--padmm` registers. Under xdist, workers have only the `Runner`."""

import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ... import files
from ...credentials import without_credentials
from ...errors import BaselineError
from ...gate.schema.reports import Report, TestRecord, TestReport
from ...gate.schema.results import Inventory
from ...gate.store import Store
from ...report import terminal
from ...report.script import is_about_matmul
from ..checks import deferred
from ..checks.stash import RESULT, STORES
from ..config import node_ids, options, shipped, targets
from ..fixtures.declarations import INDUCTOR
from . import benchmark_table
from .at_base import AtBase
from .base_hooks import BaseController, BaseSelector
from .tally import Tally

_RUN_FACTS = pytest.StashKey[dict[str, Any]]()  # kept for teardown, when the runs are closed


def register(config: pytest.Config) -> None:
    chosen, plugins = config.stash[options.KEY], config.pluginmanager
    own = Store(chosen.baselines)
    config.stash[STORES] = (own, Store(shipped.root() / "baselines"))
    config.stash[node_ids.ROOT] = node_ids.project_root(config)
    runner = Runner(config)
    plugins.register(runner, "padmm-runner")
    if chosen.watch:
        from .watch import Watcher

        plugins.register(Watcher(config), "padmm-watcher")
    if chosen.at_base:
        own = Store(Path(chosen.at_base.folder, "baselines"))
        config.stash[STORES] = (own, own)
        plugins.register(AtBase(config, chosen.at_base), "padmm-at-base")
    if chosen.base:
        plugins.register(BaseSelector(config), "padmm-base-selector")
    if not hasattr(config, "workerinput"):
        plugins.register(Controller(config, own, runner), "padmm-controller")


class Runner:
    """Note which tests exist, and put each test's findings on its pytest reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.inventory = Inventory()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        self.inventory.modules = node_ids.whole_modules(self._config, items)
        with benchmark_table.counted_as_benchmarks(self._config, items):
            return (yield)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.inventory.deselected |= bool(items)

    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> None:
        if fixturedef.scope == "function":
            deferred.note_teardown(request.node, fixturedef.func)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        state = deferred.progress(item)
        if report.failed and call.excinfo and call.excinfo.value is state.failure:
            _shorten_failure(report)
        if state.in_body:  # the report of a subtest
            if call.excinfo:
                state.note_exception(call.excinfo.value)
            return report
        state.broken |= report.failed and not call.excinfo  # a strict xfail that passed
        fixtures = getattr(item, "fixturenames", ())
        if "padmm_target" not in fixtures and RESULT not in item.stash:
            return report
        if report.when == "call" and (inductor := item.stash.get(INDUCTOR, None)):
            is_wanted = report.failed and is_about_matmul(item.stash.get(RESULT, None))
            script = inductor.script if is_wanted else None
            facts = {"error": inductor.error, "compile_s": inductor.compile_s, "script": script}
            item.stash[_RUN_FACTS] = facts
            if script:
                report.sections.append(("The matmul, with torch alone", script))
        is_timed = "gpu_benchmark" in fixtures and "_padmm_needs_gpu" in fixtures
        record = TestRecord(
            "passed",
            result=item.stash.get(RESULT, None),
            acceptable=state.returned and not state.broken,
            times="cuda" in targets.chosen(self._config) and is_timed,
            cannot_tell=tuple(map(without_credentials, dict.fromkeys(state.cannot_tell))),
            notes=tuple(map(without_credentials, dict.fromkeys(state.notes))),
            **item.stash.get(_RUN_FACTS, {}),
        )
        payload = TestReport(
            record,
            item.stash.get(targets.OPENED, None),
            completed=state.returned,
            whole=state.returned and not state.ended_early,
            faulted=self._config.stash.get(deferred.FAULTED, None) == item.nodeid,
        )
        report.padmm = files.as_json(payload).decode()
        return report

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["padmm"] = files.as_json(self.inventory)


class Controller:
    """End the run: write the baselines and the reports, and set the final exit status."""

    def __init__(self, config: pytest.Config, store: Store, runner: Runner) -> None:
        self._config, self._runner = config, runner
        self._tally, self._printer = Tally(config, store), Printer()
        config.pluginmanager.register(self._tally, "padmm-tally")
        config.pluginmanager.register(self._printer, "padmm-summary")
        self._base = None
        if revision := config.stash[options.KEY].base:
            self._base = BaseController(config, revision)
            config.pluginmanager.register(self._base, "padmm-base")

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("padmm"):
            self._runner.inventory = msgspec.json.decode(sent, type=Inventory)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        if options.is_dry_run(self._config):
            return (yield)
        report = self._conclude(session)  # pytest-benchmark saves its samples during this hook
        shown = len(report.errors)
        try:
            return (yield)
        except BaseException as error:
            report.errors.append(f"pytest failed as it ended: {error!r}")
            raise
        finally:  # other plugins may have changed the exit status
            _reconcile(session, report)
            try:
                _publish(report, self._config.stash[options.KEY].reports)
            except (BaselineError, OSError) as error:
                report.errors.append(str(error))
                _reconcile(session, report)
            for late in report.errors[shown:]:
                print(files.printable(f"FAILED: {late}"))

    def _conclude(self, session: pytest.Session) -> Report:
        empty = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
        if empty and self._config.stash[options.KEY].shard:
            session.exitstatus = pytest.ExitCode.OK
        succeeded = session.exitstatus == pytest.ExitCode.OK
        inventory = self._runner.inventory
        base = self._base.summary(inventory) if self._base else None
        self._printer.summary = self._tally.conclude(inventory, succeeded, base)
        report = self._printer.summary.report
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            report.errors.append(f"pytest stopped with exit status {int(session.exitstatus)}")
        _reconcile(session, report)
        return report


class Printer:
    """Print the summary, below other plugins' tables. `-p no:padmm-summary` leaves it out."""

    summary: terminal.Summary | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if self.summary is not None:
            terminalreporter.section("padmm")
            for line in terminal.lines(self.summary, verbose=config.get_verbosity() > 0):
                terminalreporter.line(files.printable(line))
            for error in self.summary.report.errors:
                terminalreporter.line(f"FAILED: {error}", red=True, bold=True)


def _reconcile(session: pytest.Session, report: Report) -> None:
    """Make the exit status and the report agree."""
    if session.exitstatus and not report.is_red:
        report.errors.append(f"pytest exits with {int(session.exitstatus)}, though no test failed")
    elif report.is_red and not session.exitstatus:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _publish(report: Report, paths: list[Path]) -> None:
    if paths or os.environ.get("GITHUB_STEP_SUMMARY"):
        from ...report import pages  # which loads Jinja

        pages.publish(report, paths)


def _shorten_failure(report: Any) -> None:
    """Keep pytest from repeating a whole failure in CI, and from mentioning hidden frames."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        report.padmm_failure, crash.message = crash.message, crash.message.partition("\n")[0]
        report.longrepr.reprtraceback.extraline = None
