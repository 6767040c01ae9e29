"""Checks that are settled when a test's body has ended.

A changed decision and the latency that it costs belong in one failure, so the first of
them does not stop the test. They fail its call, not its teardown.
"""

import contextlib
from collections.abc import Callable, Iterator

import pytest

_CHECKS = pytest.StashKey[list[Callable[[], list[str]]]]()
SKIP_REASON = pytest.StashKey[str]()


def add(request: pytest.FixtureRequest, check: Callable[[], list[str]]) -> None:
    """`check` returns the faults that it finds."""
    checks = request.node.stash.setdefault(_CHECKS, [])
    checks.append(check)
    request.addfinalizer(checks.clear)


@contextlib.contextmanager
def checks(item: pytest.Item) -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        _fail_on(_faults(item))
        raise
    except (Exception, pytest.fail.Exception) as error:
        # After a fault on the device, looking at it raises again.
        with contextlib.suppress(RuntimeError):
            for fault in _faults(item):
                error.add_note(fault)
        raise
    _fail_on(_faults(item))
    if SKIP_REASON in item.stash:
        pytest.skip(item.stash[SKIP_REASON])


def _faults(item: pytest.Item) -> list[str]:
    return [fault for check in item.stash.get(_CHECKS, []) for fault in check()]


def _fail_on(faults: list[str]) -> None:
    __tracebackhide__ = True
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
