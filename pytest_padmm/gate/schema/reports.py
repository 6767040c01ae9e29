"""The JSON report of a run. docs/reference.md describes the format."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ... import files
from ...files import Record
from . import upgrade
from .base import BaseSummary
from .baselines import Amount
from .results import Finding, TestResult

FORMAT = 1
MAX_BYTES = 512 << 20
TestOutcome = Literal["passed", "failed", "skipped", "xfailed"]


class TestRecord(Record, frozen=True):
    """The outcome of a test that uses the plugin's fixtures."""

    __test__ = False

    outcome: TestOutcome
    detail: str = ""  # its failure, or why it was skipped
    result: TestResult | None = None
    acceptable: bool = False  # it passed, or failed only because a baseline differs
    # The largest relative error, in norm, of its value checks.
    error: Annotated[float, msgspec.Meta(ge=0)] | None = None
    script: str | None = None
    compile_s: Amount | None = None  # the processor time of its compiles and first calls
    times: bool = False  # it is a test of latency, in a run that has `cuda` as a target
    cannot_tell: tuple[str, ...] = ()  # what its target could not answer
    notes: tuple[str, ...] = ()  # remarks on its results, for the user

    @property
    def findings(self) -> list[Finding]:
        return self.result.findings if self.result else []

    @property
    def is_broken(self) -> bool:
        """True if the test failed, and updating its baselines would not fix that."""
        return self.outcome == "failed" and not self.acceptable


class TestReport(msgspec.Struct):
    """What a test that uses the fixtures puts on each of pytest's reports, even if skipped."""

    __test__ = False

    record: TestRecord  # without its outcome, which needs all of those reports
    target: tuple[str, str] | None  # the name and a description, once it is in use
    completed: bool  # its body and its checks passed
    whole: bool  # and no subtest of it was skipped
    faulted: bool  # it left its process without a GPU


class Report(Record, frozen=True):
    format: int
    targets: dict[str, str]
    tests: dict[str, TestRecord]
    errors: list[str]
    # The failure of each test that uses none of the fixtures.
    other_failures: dict[str, str] = msgspec.field(default_factory=dict)
    torch: str | None = None
    shard: tuple[int, int] | None = None  # its number from 1, and how many there are
    base: BaseSummary | None = None

    @property
    def is_red(self) -> bool:
        failed = any(test.outcome == "failed" for test in self.tests.values())
        return failed or bool(self.errors or self.other_failures)

    def record(self, test: str) -> TestRecord | None:
        """Return the record of a test that uses the fixtures, or of any other that failed."""
        if test in self.other_failures:
            return TestRecord("failed", self.other_failures[test])
        return self.tests.get(test)


def read(path: Path) -> Report:
    return files.load(path, Report, FORMAT, "report", MAX_BYTES, upgrade.report)


def write(path: Path, report: Report) -> None:
    files.save(path, files.as_json(report), "report", MAX_BYTES)
