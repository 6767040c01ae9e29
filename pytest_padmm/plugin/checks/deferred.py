"""Checks that are settled when a test's body has ended, and again after its teardown.

A changed decision and the latency that it costs belong in one failure, so the first of
them does not stop the test. What its body checked fails its call, and not its teardown.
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
# On the config: the test after which this process's GPU answers nothing but errors.
FAULTED = pytest.StashKey[str]()
_SKIPS = (pytest.skip.Exception, unittest.SkipTest)
_HARMLESS_TEARDOWNS = ("pytest_padmm.", "_pytest.")  # the modules of fixtures that check nothing


class BaselineMismatch(str):
    """A fault that a new baseline would mend."""


@dataclass
class TestProgress:
    """How far one test has come."""

    __test__ = False

    checks: list[Callable[[], list[str]]] = field(default_factory=list)
    # It returns the faults that are new, and is told whether no more checks can follow.
    baselines: Callable[[bool], list[str]] | None = None
    skips: list[str] = field(default_factory=list)  # why it is skipped, unless it fails
    no_verdict: list[str] = field(default_factory=list)  # these follow --padmm-inconclusive
    cannot_tell: list[str] = field(default_factory=list)  # and so do these
    reported: int = 0  # how many of `cannot_tell` have been acted on
    notes: list[str] = field(default_factory=list)
    in_body: bool = False
    returned: bool = False
    may_check_in_teardown: bool = False
    # What ended it, or a subtest of it, early.
    skipped: bool = False  # by its author
    untold: str | None = None  # a skip since the target cannot tell
    unsimulated: bool = False  # and it was the step itself that it could not run
    broken: bool = False  # a failure for more than its baselines
    failure: BaseException | None = None  # the last one that was raised here

    @property
    def whole(self) -> bool:
        """Whether all of its body ran."""
        return self.returned and not (self.skipped or self.untold or self.broken)

    def interrupted(self, error: BaseException) -> None:
        if isinstance(error, _SKIPS) and str(error) in self.cannot_tell:
            self.untold = str(error)
        elif isinstance(error, (*_SKIPS, pytest.xfail.Exception)):
            self.skipped = True
        elif error is not self.failure:
            self.broken = True


def progress(item: pytest.Item) -> TestProgress:
    return item.stash.setdefault(_PROGRESS, TestProgress())


def add(request: pytest.FixtureRequest, check: Callable[[], list[str]]) -> None:
    """`check` returns the faults that it finds. It is run when the test's body has ended."""
    checks = progress(request.node).checks
    checks.append(check)
    request.addfinalizer(checks.clear)


def no_verdict(item: pytest.Item, reason: str) -> None:
    """Let the test go on, and then skip or fail it as `--padmm-inconclusive` says."""
    progress(item).no_verdict.append(reason)


def note_fixture(item: pytest.Item, function: Callable[..., Any]) -> None:
    """A function that yields, or can add a finalizer, may make a check during teardown."""
    if not (getattr(function, "__module__", None) or "").startswith(_HARMLESS_TEARDOWNS):
        finalizes = "request" in inspect.signature(function).parameters
        progress(item).may_check_in_teardown |= finalizes or inspect.isgeneratorfunction(function)


def around_setup(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    state = item.stash[_PROGRESS] = TestProgress()  # a test may be run again
    try:
        return (yield)
    except BaseException as error:
        state.interrupted(error)
        raise


def around_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    state = progress(item)
    if state.baselines and isinstance(item, pytest.Function):
        note_fixture(item, item.function)
    state.in_body = True
    try:
        result = yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
        state.in_body = False
        state.interrupted(error)
        _report(state, _faults(item, last=not state.may_check_in_teardown), error)
        if isinstance(error, CannotTell):
            raise pytest.skip.Exception(str(error)) from None
        raise
    state.in_body = False
    # unittest keeps a failure or a skip to itself until the report is made.
    kept = getattr(item, "_excinfo", None) or []
    for each in kept:
        state.interrupted(each.value)
    state.returned = not kept
    faults = _faults(item, last=not state.may_check_in_teardown)
    if faults and kept and isinstance(kept[0].value, _SKIPS):
        kept.clear()
    _report(state, faults, kept[0].value if kept else None)
    if state.skips and not kept:
        raise pytest.skip.Exception(state.skips[0])
    return result


def around_teardown(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    state = progress(item)
    try:
        result = yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
        state.interrupted(error)
        _report(state, _faults(item, last=True), error)
        raise
    else:
        _report(state, _faults(item, last=True), None)
        return result
    finally:
        state.baselines = state.failure = None


def _faults(item: pytest.Item, last: bool) -> list[str]:
    state, faults = progress(item), []
    for check in state.checks:
        faults += check()
        if item.config.stash.get(FAULTED, None) == item.nodeid:
            break  # the other checks would only raise it again
    if state.baselines:
        faults += state.baselines(last)
    reasons = list(dict.fromkeys([*state.cannot_tell[state.reported :], *state.no_verdict]))
    state.no_verdict.clear()
    state.reported = len(state.cannot_tell)
    if item.config.stash[options.KEY].inconclusive == "fail" and not state.skipped:
        return faults + [f"no verdict (--padmm-inconclusive fail): {why}" for why in reasons]
    state.skips += reasons
    return faults


def _report(state: TestProgress, faults: list[str], error: BaseException | None) -> None:
    """A fault outranks a skip, and is added to a failure."""
    __tracebackhide__ = True
    state.broken |= not all(isinstance(fault, BaselineMismatch) for fault in faults)
    if error is not None and not isinstance(error, (*_SKIPS, pytest.xfail.Exception)):
        for fault in faults:
            error.add_note(fault)
    elif faults:
        state.failure = pytest.fail.Exception("\n".join(faults), pytrace=False)
        raise state.failure from None
