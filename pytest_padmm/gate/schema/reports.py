"""The JSON report of a run. docs/reference.md describes the format."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from . import files
from .baselines import Amount, Record
from .results import Finding, TestResult

FORMAT = 1
MAX_BYTES = 512 << 20
TestOutcome = Literal["passed", "failed", "skipped"]


class Checked(Record, frozen=True):
    """One test that uses the gate."""

    outcome: TestOutcome
    detail: str = ""  # its failure, or why it was skipped
    result: TestResult | None = None
    acceptable: bool = False  # nothing but its baselines stood against it
    # The largest relative error, in norm, of its value checks.
    error: Annotated[float, msgspec.Meta(ge=0)] | None = None
    script: str | None = None
    compile_s: Amount | None = None  # of processor time, for its runs' compiles and first calls
    times: bool = False  # it is a test of latency, in a run that has `cuda` as a target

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
    return files.load(path, Report, FORMAT, "report", MAX_BYTES)


def write(path: Path, report: Report) -> None:
    files.save(path, msgspec.json.encode(report), "report", MAX_BYTES)
