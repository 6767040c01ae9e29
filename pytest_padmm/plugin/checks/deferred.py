"""Report a test's failed checks when its body has ended, and again after its teardown.

A changed decision and the latency that it costs belong in one failure, so the first of them does
not stop the test. A check made in the test's body fails its call phase, not its teardown.
"""

import inspect
import unittest
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from ...errors import CannotTell
from ..config import options

_PROGRESS = pytest.StashKey["TestProgress"]()
# On the config: the test that caused a device fault, after which every CUDA call fails.
FAULTED = pytest.StashKey[str]()
_SKIPS = (pytest.skip.Exception, unittest.SkipTest)
_SKIPS_AND_XFAIL = (*_SKIPS, pytest.xfail.Exception)
_HARMLESS_TEARDOWNS = ("pytest_padmm.", "_pytest.")  # the modules of fixtures that check nothing


class BaselineMismatch(str):
    """A failure message that updating the baseline would fix."""


@dataclass
class TestProgress:
    """The state of one running test, shared by its fixtures and the plugin's hooks."""

    __test__ = False

    # Each returns failure messages.
    checks: list[Callable[[], list[str]]] = field(default_factory=list)
    # Returns only the new ones. Its argument is true once no more checks can follow.
    baseline_failures: Callable[[bool], list[str]] | None = None
    skips: list[str] = field(default_factory=list)  # reasons to skip the test, unless it fails
    # --padmm-inconclusive decides whether these two skip or fail the test.
    no_verdict: list[str] = field(default_factory=list)
    cannot_tell: list[str] = field(default_factory=list)
    cannot_tell_reported: int = 0  # how many of `cannot_tell` have been acted on
    notes: list[str] = field(default_factory=list)
    in_body: bool = False
    returned: bool = False
    may_check_in_teardown: bool = False
    # Why the test, or one of its subtests, ended early.
    skipped: bool = False  # by its author
    target_skip: str | None = None  # the reason, if it skipped because the target cannot tell
    step_not_simulated: bool = False  # the target could not run the step at all
    broken: bool = False  # it failed for a reason other than a baseline
    failure: BaseException | None = None  # the last one that this module raised

    @property
    def ended_early(self) -> bool:
        return bool(self.skipped or self.target_skip or self.broken)

    def note_exception(self, error: BaseException) -> None:
        if isinstance(error, _SKIPS) and str(error) in self.cannot_tell:
            self.target_skip = str(error)
        elif isinstance(error, _SKIPS_AND_XFAIL):
            self.skipped = True
        elif error is not self.failure:
            self.broken = True


def progress(item: pytest.Item) -> TestProgress:
    return item.stash.setdefault(_PROGRESS, TestProgress())


def add(request: pytest.FixtureRequest, check: Callable[[], list[str]]) -> None:
    """Run `check` when the test's body has ended, and fail with any messages that it returns."""
    checks = progress(request.node).checks
    checks.append(check)
    request.addfinalizer(checks.clear)


def note_teardown(item: pytest.Item, function: Callable[..., Any]) -> None:
    """Note if a fixture or test may make a check in teardown, after a yield or in a finalizer."""
    if not (getattr(function, "__module__", None) or "").startswith(_HARMLESS_TEARDOWNS):
        finalizes = "request" in inspect.signature(function).parameters
        progress(item).may_check_in_teardown |= finalizes or inspect.isgeneratorfunction(function)


def around_setup(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    state = item.stash[_PROGRESS] = TestProgress()  # a test may be run again
    try:
        return (yield)
    except BaseException as error:
        state.note_exception(error)
        raise


def around_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    state = progress(item)
    if state.baseline_failures and isinstance(item, pytest.Function):
        note_teardown(item, item.function)
    state.in_body = True
    try:
        result = yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
        state.in_body = False
        state.note_exception(error)
        _fail_with(state, _run_checks(item, last=not state.may_check_in_teardown), error)
        if isinstance(error, CannotTell):
            raise pytest.skip.Exception(str(error)) from None
        raise
    state.in_body = False
    # unittest keeps a failure or a skip to itself until the report is made.
    kept = getattr(item, "_excinfo", None) or []
    for each in kept:
        state.note_exception(each.value)
    state.returned = not kept
    failures = _run_checks(item, last=not state.may_check_in_teardown)
    if failures and kept and isinstance(kept[0].value, _SKIPS):
        kept.clear()
    _fail_with(state, failures, kept[0].value if kept else None)
    if state.skips and not kept:
        raise pytest.skip.Exception(state.skips[0])
    return result


def around_teardown(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    state = progress(item)
    try:
        result = yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
        state.note_exception(error)
        _fail_with(state, _run_checks(item, last=True), error)
        raise
    else:
        _fail_with(state, _run_checks(item, last=True), None)
        return result
    finally:
        state.baseline_failures = state.failure = None


def _run_checks(item: pytest.Item, last: bool) -> list[str]:
    state, failures = progress(item), []
    for check in state.checks:
        failures += check()
        if item.config.stash.get(FAULTED, None) == item.nodeid:
            break  # the other checks would only raise it again
    if state.baseline_failures:
        failures += state.baseline_failures(last)
    reasons = list(
        dict.fromkeys([*state.cannot_tell[state.cannot_tell_reported :], *state.no_verdict])
    )
    state.no_verdict.clear()
    state.cannot_tell_reported = len(state.cannot_tell)
    if item.config.stash[options.KEY].inconclusive == "fail" and not state.skipped:
        return failures + [f"no verdict (--padmm-inconclusive fail): {why}" for why in reasons]
    state.skips += reasons
    return failures


def _fail_with(state: TestProgress, failures: list[str], error: BaseException | None) -> None:
    """Add the failures to the test's own error, or else raise them, even in place of a skip."""
    __tracebackhide__ = True
    state.broken |= not all(isinstance(message, BaselineMismatch) for message in failures)
    if error is not None and not isinstance(error, _SKIPS_AND_XFAIL):
        for message in failures:
            error.add_note(message)
    elif failures:
        state.failure = pytest.fail.Exception("\n".join(failures), pytrace=False)
        raise state.failure from None
