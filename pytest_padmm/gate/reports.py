"""The JSON report of a run. docs/reports.md describes the format."""

from pathlib import Path
from typing import Literal

from . import files
from .records import Record
from .results import Finding, TestResult

FORMAT = 1
Outcome = Literal["passed", "failed", "skipped"]


class Checked(Record, frozen=True):
    """One test that uses the gate."""

    outcome: Outcome
    detail: str = ""  # its failure, or why it was skipped
    result: TestResult | None = None
    acceptable: bool = False  # nothing but its baselines stood against it
    error: float | None = None  # the largest relative error, in norm, of its value checks
    script: str | None = None
    compile_s: float | None = None  # of processor time, for its runs' compiles and first calls

    @property
    def findings(self) -> list[Finding]:
        return self.result.findings if self.result else []


class Report(Record, frozen=True):
    format: int
    targets: dict[str, str]
    tests: dict[str, Checked]
    errors: list[str]

    @property
    def is_red(self) -> bool:
        return bool(self.errors) or any(test.outcome == "failed" for test in self.tests.values())


def read(path: Path) -> Report:
    return files.load(path, Report, FORMAT, "report")


def write(path: Path, report: Report) -> None:
    files.save(path, files.encoded(report), "report")
