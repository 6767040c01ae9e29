"""The results of a test's checks. They travel on pytest's report, and so survive xdist."""

from typing import Literal

from msgspec import Struct, field

from ...timing.verdicts import Verdict
from .baselines import Amount, Entry, Place, Versions

Status = (
    Verdict
    | Literal[
        "changed",
        "unstable",
        "new winner",
        "measured",
        "moved",
        "larger",
        "smaller",
        "missing",
        "recorded",
        "flipped",  # a timed decision went the other way, by noise or at no cost
        "lost",  # it is stored, and the test no longer makes it
        "empty",  # it had nothing to look at
        "new",  # the base does not make it
        "no base",  # the base cannot run its test
    ]
)


class Accepted(Struct, frozen=True, gc=False):
    """How a branch accepts a change against its base."""

    by: Literal["baseline", "trailer"]
    commit: str  # empty if the baseline's update is not committed yet


class Finding(Struct, frozen=True, gc=False):
    kind: str  # one of a `CheckKind.topics`, or "comparison", "timing" or "error"
    name: str
    status: Status
    message: str = ""
    remark: str | None = None  # shown whatever the status
    against_base: bool = False  # and not against the stored baseline
    accepted: Accepted | None = None

    @property
    def is_regression(self) -> bool:
        """True if it fails the test. A comparison never does: its test asserts what it expects."""
        if self.accepted:
            return False
        if self.against_base and self.status in ("lost", "no base"):
            return True
        return self.status in ("changed", "slower", "larger") and self.kind != "comparison"


class Samples(Struct, frozen=True):
    name: str
    method: str
    samples_us: tuple[Amount, ...]
    peak_bytes: int


class TestResult(Struct):
    __test__ = False

    place: Place
    versions: Versions
    findings: list[Finding]
    recorded: Entry
    samples: list[Samples] = []
    observed: Entry = field(default_factory=Entry)
    stored: Entry = field(default_factory=Entry)  # what it was compared with
    base: Entry = field(default_factory=Entry)  # likewise, from the merge base
    other_build: str | None = None  # says how the torch or cuDNN of `stored` differs
    threshold: float = 0.0  # percent
    advice: list[str] = []  # the last lines of its failure, which say what to do
    # The sizes, strides and dtypes that each check's function was given, by `<kind> <name>`.
    inputs: dict[str, str] = {}
    replaced: Entry | None = None  # the baselines that an update overwrote
    inherited: bool = False  # it has baselines under another torch, or among the shipped ones
    # These two are copied to its `Entry`.
    conclusive: bool = False
    root: str | None = None


class Inventory(Struct):
    """The tests that exist, as far as one run's collection shows."""

    # The modules that were collected whole, each with its tests before any deselection.
    modules: dict[str, list[str]] = {}
    deselected: bool = False
