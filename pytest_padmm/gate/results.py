"""What a test's checks found. It travels on the test's report, and so survives xdist."""

from typing import Literal

from msgspec import Struct

from .records import Entry, Kind, Place, Versions

Status = Literal[
    "same", "changed", "unstable", "faster", "slower", "inconclusive", "missing", "recorded"
]


class Finding(Struct, frozen=True):
    kind: Kind
    name: str
    status: Status
    message: str = ""


class TestResult(Struct):
    __test__ = False

    place: Place
    versions: Versions
    findings: list[Finding]
    recorded: Entry


class TestReport(Struct):
    """What is known of any test that uses the fixtures, even one that was skipped."""

    __test__ = False

    target: tuple[str, str] | None  # the name and a description, once it is in use
    cuda_chosen: bool
    times: bool
    completed: bool  # its body and its checks passed
    result: TestResult | None


class Inventory(Struct):
    """Which tests exist, as far as one run's collection shows."""

    # The modules that were collected whole, each with its tests before any deselection.
    modules: dict[str, list[str]] = {}
    deselected: bool = False
