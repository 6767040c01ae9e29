"""The JSON report of a run. docs/reference.md describes the format."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ...errors import UsageError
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


def merged(shards: Mapping[str, Report]) -> Report:
    """`shards` go by their files' names. A test that one ran outranks its skip in another."""
    tests: dict[str, Checked] = {}
    homes: dict[str, str] = {}
    targets = collections.defaultdict[str, set[str]](set)
    for shard, report in shards.items():
        for name, description in report.targets.items():
            targets[name].add(description)
        for name, test in report.tests.items():
            if test.outcome == "skipped" and not test.findings:
                tests.setdefault(name, test)
            elif homes.setdefault(name, shard) != shard:
                raise UsageError(
                    f"{homes[name]} and {shard} both ran {name}, so they are no shards"
                )
            else:
                tests[name] = test
    errors = [f"{shard}: {error}" for shard, report in shards.items() for error in report.errors]
    described = {name: "; ".join(sorted(each)) for name, each in targets.items()}
    return Report(FORMAT, described, tests, errors)
