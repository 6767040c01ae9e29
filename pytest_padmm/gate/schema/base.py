"""The results of the tests at the merge base, which `--padmm-base` judges against."""

from msgspec import Struct, field

from .baselines import Entry


class BaseTest(Struct, frozen=True):
    observed: Entry = field(default_factory=Entry)
    failure: str | None = None  # why it could not run to its end
    skip: str | None = None  # why a mark skips it, or expects it to fail


class BaseResults(Struct):
    """The collected modules with their tests that have checks, and the tests that were run."""

    modules: dict[str, list[str]] = {}
    tests: dict[str, BaseTest] = {}  # by `<module>::<test>`

    def update(self, other: "BaseResults") -> None:
        self.modules |= other.modules
        self.tests |= other.tests


class BaseSummary(Struct, frozen=True):
    """What a report says of the base."""

    commit: str
    revision: str  # as the user named it
    cached: bool = False
    dependencies: tuple[str, ...] = ()  # the branch's changes to its pins, by file
    removed: tuple[str, ...] = ()  # the tests with checks that only the base has
    unused_trailers: tuple[str, ...] = ()  # those that name no selected test
    is_unchanged: bool = False  # the working tree is the base
    misplaced_trailers: tuple[str, ...] = ()  # those within prose, which accept nothing
