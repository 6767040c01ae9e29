"""Checks that are settled when a test's body has ended.

A changed decision and the latency that it costs belong in one failure, so the first of
them does not stop the test. They fail its call, not its teardown.
"""

from collections.abc import Callable, Generator

import pytest

_CHECKS = pytest.StashKey[list[Callable[[], list[str]]]]()
_SKIP_REASON = pytest.StashKey[str]()
# Set once the body and these checks have passed, even if the test is then skipped.
COMPLETED = pytest.StashKey[bool]()
ACCEPTABLE = pytest.StashKey[bool]()  # the same, but for departures from its baselines
# On the config: the test after which this process's GPU answers nothing but errors.
FAULTED = pytest.StashKey[str]()


class Departure(str):
    """A fault that a new baseline would mend."""


def add(request: pytest.FixtureRequest, check: Callable[[], list[str]]) -> None:
    """`check` returns the faults that it finds."""
    checks = request.node.stash.setdefault(_CHECKS, [])
    checks.append(check)
    request.addfinalizer(checks.clear)


def skip(item: pytest.Item, reason: str) -> None:
    """Let the test go on, and report it as skipped unless it fails."""
    item.stash.setdefault(_SKIP_REASON, reason)


def around_call(item: pytest.Item) -> Generator[None, object, object]:
    try:
        result = yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        _fail_on(_faults(item))
        raise
    except (Exception, pytest.fail.Exception) as error:
        for fault in _faults(item):
            error.add_note(fault)
        raise
    faults = _faults(item)
    # unittest keeps a failure to itself until the report is made.
    passed = not getattr(item, "_excinfo", None)
    item.stash[ACCEPTABLE] = passed and all(isinstance(fault, Departure) for fault in faults)
    _fail_on(faults)
    item.stash[COMPLETED] = True
    if _SKIP_REASON in item.stash:
        raise pytest.skip.Exception(item.stash[_SKIP_REASON])
    return result


def _faults(item: pytest.Item) -> list[str]:
    faults = []
    for check in item.stash.get(_CHECKS, []):
        faults += check()
        if item.config.stash.get(FAULTED, None) == item.nodeid:
            break  # the other checks would only raise it again
    return faults


def _fail_on(faults: list[str]) -> None:
    __tracebackhide__ = True
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
