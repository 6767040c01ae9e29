"""Add up pytest's reports into the run's own, and write what the run recorded."""

import importlib.metadata
import os
import shlex
from dataclasses import dataclass

import msgspec
import pytest

from ...errors import BaselineError
from ...gate.compare.judge import judged
from ...gate.schema import reports
from ...gate.schema.files import printable
from ...gate.schema.reports import Checked, Report, TestOutcome
from ...gate.schema.results import Inventory, Samples, TestReport
from ...gate.store import Store
from ...report.terminal import Summary
from ..config import options
from .updates import Updates


@dataclass
class _Test:
    """One test, whether or not it uses the gate."""

    sent: TestReport | None = None
    failure: str | None = None
    xfail_reason: str | None = None
    skip_reason: str | None = None
    crashed: bool = False  # its worker did

    @property
    def outcome(self) -> tuple[TestOutcome, str]:
        if self.failure is not None:
            return "failed", self.failure
        if self.xfail_reason is not None:
            return "xfailed", self.xfail_reason or "no reason given"
        return ("passed", "") if self.skip_reason is None else ("skipped", self.skip_reason)

    def checked(self, sent: TestReport) -> Checked:
        outcome, detail = self.outcome
        return Checked(
            outcome,
            detail,
            sent.result if sent.result and sent.result.findings else None,
            acceptable=sent.acceptable and not self.crashed and outcome != "xfailed",
            error=sent.error,
            script=sent.script,
            compile_s=sent.compile_s,
            times=sent.times and sent.cuda_chosen,
            cannot_tell=sent.cannot_tell,
            notes=sent.notes,
        )


class Tally:
    def __init__(self, config: pytest.Config, store: Store) -> None:
        self._config, self._store = config, store
        self._tests: dict[str, _Test] = {}
        self.errors: list[str] = []  # what may have hidden tests of ours

    def add_collection(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(printable(f"{report.nodeid} could not be collected"))

    def add(self, report: pytest.TestReport) -> None:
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

    @property
    def _ours(self) -> dict[str, TestReport]:
        return {name: test.sent for name, test in self._tests.items() if test.sent}

    @property
    def samples(self) -> dict[str, list[Samples]]:
        results = {name: sent.result for name, sent in sorted(self._ours.items())}
        return {name: result.samples for name, result in results.items() if result}

    def settle(self, inventory: Inventory, finished: bool) -> Summary:
        """Write what was recorded, and sum up. `finished` says that pytest found no fault."""
        ours = self._ours
        summary = Summary(judged(self._report(ours)) if finished else self._report(ours))
        started = self._config.invocation_params
        summary.start = started.dir
        summary.record = shlex.join(["pytest", *map(str, started.args), "--padmm-update-new"])
        results = [sent.result for sent in ours.values() if sent.result]
        clean = [
            sent
            for name, sent in ours.items()
            if sent.completed and self._tests[name].outcome[0] in ("passed", "skipped")
        ]
        try:
            updates = Updates(self._config, self._store, results, clean, inventory)
            summary.gone = updates.gone()
            summary.dropped = finished and not self.errors and updates.is_full_update
            for path in updates.write(drop=summary.dropped):
                summary.written.append(os.path.relpath(path, started.dir))
        except BaselineError as error:
            summary.report.errors.append(str(error))
        return summary

    def _report(self, ours: dict[str, TestReport]) -> Report:
        faults = [
            f"{name} caused a device fault, and later GPU tests of its process were skipped"
            for name, sent in ours.items()
            if sent.faulted
        ]
        others = {name: test for name, test in self._tests.items() if name not in ours}
        torch = next(iter(importlib.metadata.distributions(name="torch")), None)
        ran = (sent.result.versions.torch for sent in ours.values() if sent.result)
        return Report(
            reports.FORMAT,
            targets=dict(sent.target for sent in ours.values() if sent.target),
            tests={name: self._tests[name].checked(sent) for name, sent in ours.items()},
            errors=self.errors + faults,
            other_failures={n: t.failure for n, t in others.items() if t.failure is not None},
            torch=next(ran, torch.version if torch else None),
            shard=self._config.stash[options.KEY].shard,
        )
