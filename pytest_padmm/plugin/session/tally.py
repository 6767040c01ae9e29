"""Combine pytest's reports into one `Report`, and write the baselines that the run recorded."""

import importlib.metadata
import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import pytest

from ...credentials import without_credentials
from ...errors import BaselineError
from ...files import printable
from ...gate.compare.judge import with_verdict
from ...gate.schema import reports
from ...gate.schema.base import BaseSummary
from ...gate.schema.reports import Report, TestOutcome, TestRecord, TestReport
from ...gate.schema.results import Inventory, TestResult
from ...gate.store import Store
from ...report.run_notes import UNCOLLECTED
from ...report.terminal import Summary
from ...rules.releases import series
from ..config import options, targets
from . import benchmark_table
from .updates import Updates


@dataclass
class _Test:
    """A test's outcome so far. `sent` is None if it does not use the plugin."""

    sent: TestReport | None = None
    failure: str | None = None
    xfail_reason: str | None = None
    skip_reason: str | None = None
    crashed: bool = False  # its xdist worker died

    @property
    def outcome(self) -> tuple[TestOutcome, str]:
        if self.failure is not None:
            return "failed", self.failure
        if self.xfail_reason is not None:
            return "xfailed", self.xfail_reason or "no reason given"
        return ("passed", "") if self.skip_reason is None else ("skipped", self.skip_reason)

    def to_record(self, sent: TestReport) -> TestRecord:
        outcome, detail = self.outcome
        record = sent.record
        return msgspec.structs.replace(
            record,
            outcome=outcome,
            detail=without_credentials(detail),
            result=record.result if record.findings else None,
            acceptable=record.acceptable and not self.crashed and outcome != "xfailed",
        )


class Tally:
    def __init__(self, config: pytest.Config, store: Store) -> None:
        self._config, self._store = config, store
        self._tests: dict[str, _Test] = {}
        self._skipped_paths: dict[str, str] = {}  # modules and folders, each with the reason
        self._errors: list[str] = []  # problems that may have kept gated tests from running

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(printable(f"{report.nodeid} could not be collected"))
        elif report.skipped and isinstance(report.longrepr, (tuple, list)):
            self._skipped_paths[report.nodeid] = report.longrepr[2].removeprefix("Skipped: ")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = printable(report.nodeid)
        if report.when == "setup" or name not in self._tests:  # a test may be run again
            self._tests[name] = _Test()
        test = self._tests[name]
        if sent := getattr(report, "padmm", None):
            test.sent = msgspec.json.decode(sent, type=TestReport)
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            whole = getattr(report, "padmm_failure", None)  # where the message was trimmed
            text = printable(whole or (crash.message if crash else report.longreprtext))
            test.failure = "\n".join(filter(None, [test.failure, text.removeprefix("Failed: ")]))
            test.crashed |= report.when not in ("setup", "call", "teardown")
        elif report.skipped and not hasattr(report, "context"):  # which a subtest's report has
            if hasattr(report, "wasxfail"):
                test.xfail_reason = printable(report.wasxfail.removeprefix("reason: "))
            elif isinstance(report.longrepr, (tuple, list)):
                test.skip_reason = printable(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Fail the run. `pytest.exit` gets here too, and may ask for exit status 0."""
        self._errors.append(f"pytest was interrupted: {excinfo.exconly()}")

    def conclude(self, inventory: Inventory, succeeded: bool, base: BaseSummary | None) -> Summary:
        """Write the baselines and return the summary. `succeeded` is pytest's own verdict."""
        gated = {name: test.sent for name, test in self._tests.items() if test.sent}
        results = {name: sent.record.result for name, sent in gated.items() if sent.record.result}
        for name in sorted(results):
            benchmark_table.add(self._config, name, results[name].samples)
        report = self._report(gated, results.values(), base)
        try:
            report.tests.update(self._tests_in_skipped_modules(report, results.values()))
        except BaselineError as error:
            report.errors.append(str(error))
        summary = Summary(with_verdict(report) if succeeded else report)
        started = self._config.invocation_params
        summary.start = started.dir
        arguments = (without_credentials(str(each)) for each in started.args)
        summary.record = shlex.join(["pytest", *arguments, "--padmm-update-new"])
        passed = {
            name: result
            for name, result in results.items()
            if gated[name].completed and self._tests[name].outcome[0] in ("passed", "skipped")
        }
        recorded = [(result, gated[name].whole) for name, result in passed.items()]
        try:
            updates = Updates(self._config, self._store, results.values(), recorded, inventory)
            summary.gone = updates.obsolete_names()
            summary.dropped = succeeded and not self._errors and updates.is_full_update
            for path in updates.write(drop=summary.dropped):
                summary.written.append(os.path.relpath(path, started.dir))
        except BaselineError as error:
            summary.report.errors.append(str(error))
        if summary.written:
            summary.updated = passed
        return summary

    def _tests_in_skipped_modules(
        self, report: Report, results: Iterable[TestResult]
    ) -> Iterator[tuple[str, TestRecord]]:
        """Yield the tests that have baselines in a module or folder that was skipped whole."""
        if not (self._skipped_paths and report.torch):
            return
        folders = {result.place.folder for result in results} | set(targets.chosen(self._config))
        for path, reason in self._skipped_paths.items():
            stored = {
                name: entry
                for folder in sorted(folders)
                for name, entry in self._store.tests_under(path, folder, series(report.torch))
            }
            count = sum(len(entry.checks) for entry in stored.values())
            detail = printable(f"{UNCOLLECTED} {count} in {path}: {without_credentials(reason)}")
            yield from ((name, TestRecord("skipped", detail)) for name in stored)

    def _report(
        self, gated: dict[str, TestReport], results: Iterable[TestResult], base: BaseSummary | None
    ) -> Report:
        faults = [
            f"{name} caused a device fault, and later GPU tests of its process were skipped"
            for name, sent in gated.items()
            if sent.faulted
        ]
        torch = next(iter(importlib.metadata.distributions(name="torch")), None)
        ran = (result.versions.torch for result in results)
        return Report(
            reports.FORMAT,
            targets=dict(sent.target for sent in gated.values() if sent.target),
            tests={name: self._tests[name].to_record(sent) for name, sent in gated.items()},
            errors=list(map(without_credentials, self._errors + faults)),
            other_failures={
                name: without_credentials(test.failure)
                for name, test in self._tests.items()
                if test.failure is not None and name not in gated
            },
            torch=next(ran, torch.version if torch else None),
            shard=self._config.stash[options.KEY].shard,
            base=base,
        )
