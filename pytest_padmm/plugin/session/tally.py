"""Add up a run's reports: is it a real pass, and what does its summary say?"""

import os
from dataclasses import dataclass

import msgspec
import pytest

from ...errors import BaselineError
from ...gate.compare.judge import judged
from ...gate.schema import reports
from ...gate.schema.reports import Checked, Report, TestOutcome
from ...gate.schema.results import Inventory, Samples, TestReport
from ...gate.store import Store
from ...report.terminal import Summary
from .updates import Updates


@dataclass
class _Test:
    report: TestReport
    skip_reason: str | None = None
    failure: str | None = None
    broken: bool = False  # it failed though its body and its checks passed

    @property
    def failed(self) -> bool:
        return self.failure is not None

    @property
    def checked(self) -> Checked:
        sent = self.report
        outcome: TestOutcome = (
            "failed" if self.failed else "skipped" if self.skip_reason else "passed"
        )
        detail = self.failure or self.skip_reason or ""
        acceptable = sent.acceptable and not self.broken
        evidence = sent.error, sent.script, sent.compile_s
        return Checked(
            outcome, detail, sent.result, acceptable, *evidence, sent.times and sent.cuda_chosen
        )


class Tally:
    def __init__(self, config: pytest.Config, store: Store) -> None:
        self._config, self._store = config, store
        self._tests: dict[str, _Test] = {}
        self._lost: list[str] = []  # what may have hidden tests of ours

    def add_collection(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._lost.append(f"{report.nodeid} could not be collected")

    def add(self, report: pytest.TestReport) -> None:
        if sent := getattr(report, "padmm", None):
            payload = msgspec.json.decode(sent, type=TestReport)
            if report.when == "setup" or report.nodeid not in self._tests:
                self._tests[report.nodeid] = _Test(payload)
            self._tests[report.nodeid].report = payload
        if (test := self._tests.get(report.nodeid)) is None:
            if report.failed and report.when not in ("setup", "call", "teardown"):
                self._lost.append(f"a worker died before {report.nodeid} began")
            return
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            text = test.failure or (crash.message if crash else report.longreprtext)
            test.failure = text.removeprefix("Failed: ")
            test.broken |= report.when != "call" or test.report.completed
        if report.skipped and isinstance(report.longrepr, tuple):
            test.skip_reason = report.longrepr[2].removeprefix("Skipped: ")

    @property
    def samples(self) -> dict[str, list[Samples]]:
        results = {name: test.report.result for name, test in sorted(self._tests.items())}
        return {name: result.samples for name, result in results.items() if result}

    def settle(self, inventory: Inventory, finished: bool) -> Summary:
        """Write what was recorded, and sum up."""
        tests = self._tests.values()
        errors = list(self._lost)
        errors += (
            f"{name} caused a device fault, and later GPU tests of its process were skipped"
            for name, test in self._tests.items()
            if test.report.faulted
        )
        targets = dict(test.report.target for test in tests if test.report.target)
        checked = {name: test.checked for name, test in self._tests.items()}
        report = Report(reports.FORMAT, targets, checked, errors)
        summary = Summary(judged(report) if finished else report)
        results = [test.report.result for test in tests if test.report.result]
        clean = [
            t.report.result
            for t in tests
            if t.report.result and t.report.completed and not t.failed
        ]
        try:
            updates = Updates(self._config, self._store, results, clean, inventory)
            summary.gone = updates.gone()
            summary.dropped = finished and updates.is_full_update
            for path in updates.write(drop=summary.dropped):
                summary.written.append(os.path.relpath(path, self._config.invocation_params.dir))
        except BaselineError as error:
            summary.report.errors.append(str(error))
        return summary
