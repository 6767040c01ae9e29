"""Find the commit that caused each regression, by running its test at earlier commits."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..gate.schema.reports import FORMAT, Report, TestRecord
from ..launch.history import GitHistory
from ..report.two_runs import compare_reports

Measure = Callable[[str, Collection[str]], Report]  # runs some tests at a commit


class Regression(NamedTuple):
    """A test got worse after the commit `good`, and no later than `bad`."""

    good: str
    bad: str
    cause: str
    doubt: str = ""  # why no single commit is to blame
    merge: str = ""  # the commit that brought `bad` to the branch


def outcome(report: Report, test: str) -> TestRecord | None:
    """Return a test's record. A test whose module could not be loaded has failed."""
    if record := report.record(test):
        return record
    module = test.partition("::")[0]
    for error in report.errors:
        path, is_uncollected, _ = error.partition(" could not be collected")
        if (is_uncollected and f"{module}/".startswith(f"{path}/")) or not report.torch:
            return TestRecord("failed", error)
    return None


def compared(before: TestRecord, now: TestRecord) -> TestRecord:
    """Judge a test's run as if an earlier one had recorded its baselines."""
    first, second = (Report(FORMAT, {}, {"": each}, []) for each in (before, now))
    report = compare_reports(first, second, now.result.threshold if now.result else 0)
    return replace(report.tests[""], acceptable=now.acceptable, notes=now.notes)


def worsening(before: TestRecord | None, now: TestRecord | None) -> str:
    """Say how a test got worse, or return an empty string. Its author may skip or remove it."""
    if now is None or (before and before.is_broken):
        return ""
    if before and (now.acceptable or now.is_broken):
        record = compared(before, now)
        if record.outcome == "failed":
            return record.detail
    return now.detail if has_failed(now) and not has_failed(before) else ""


def has_failed(record: TestRecord | None) -> bool:
    return record is not None and record.outcome == "failed"


class Bisection:
    """`reports` are those known so far, by commit. One run at a commit serves all `tests`."""

    def __init__(
        self,
        history: GitHistory,
        measure: Measure,
        reports: dict[str, Report],
        tests: Collection[str],
        seconds: float,
    ) -> None:
        self._history, self._measure, self._reports = history, measure, reports
        self._tests, self._deadline = tests, time.monotonic() + seconds

    def regressions(self, test: str, line: Sequence[str], start: int) -> list[Regression]:
        """Search the commits of `line`, oldest first, from the index `start` on.

        Start earlier if the test fails there already.
        """
        stride = 1
        while has_failed(self.record(line[-1], test)) and has_failed(
            self.record(line[start], test)
        ):
            if start == 0 or not self._can_measure(line[max(start - stride, 0)]):
                doubt = "the history ends there" if start == 0 else "the search ran out of time"
                earliest = Regression("", line[start], "", doubt)
                return [earliest, *self._search(test, line[start:])]
            start, stride = max(start - stride, 0), stride * 2
        return list(self._search(test, line[start:]))

    def record(self, commit: str, test: str) -> TestRecord | None:
        if commit not in self._reports:
            self._reports[commit] = self._measure(commit, self._tests)
        return outcome(self._reports[commit], test)

    def _can_measure(self, commit: str) -> bool:
        return commit in self._reports or time.monotonic() < self._deadline

    def _search(self, test: str, line: Sequence[str]) -> Iterator[Regression]:
        """Search both halves, since several commits may each have made the test worse."""
        before, now = self.record(line[0], test), self.record(line[-1], test)
        if not (cause := worsening(before, now)):
            return
        whole = Regression(line[0], line[-1], cause)
        if len(line) == 2:
            yield from self._within_merge(test, whole) or [whole]
            return
        doubt = "the test cannot run at the commits between"
        for middle in sorted(range(1, len(line) - 1), key=lambda at: abs(2 * at - len(line) + 1)):
            if not self._can_measure(line[middle]):
                doubt = "the search ran out of time"
                break
            record = self.record(line[middle], test)
            is_comparable = record.acceptable if record else before is None
            if is_comparable or (now and now.is_broken):
                halves = (line[: middle + 1], line[middle:])
                if found := [each for half in halves for each in self._search(test, half)]:
                    yield from found
                    return
                doubt = "no commit alone passes the threshold"
                break
        yield whole._replace(doubt=doubt)

    def _within_merge(self, test: str, whole: Regression) -> list[Regression]:
        """Search the branch that a commit merged. Its commits may be harmless until merged."""
        history, tip = self._history, self._history.commit(f"{whole.bad}^2")
        fork = tip and history.git("merge-base", whole.good, tip, check=False)
        if not (fork and self._can_measure(fork) and self._can_measure(tip)):
            return []
        branch = history.git("rev-list", "--first-parent", "--reverse", f"{fork}..{tip}").split()
        found = self._search(test, [fork, *branch]) if branch else ()
        return [each._replace(merge=whole.bad) for each in found if not each.doubt]
