"""The pytest plugin.

Every pytest run loads this module, so it and its top-level imports use no library but pytest.
"""

import os
from collections.abc import Generator

import pytest

from .checks import deferred
from .config import fixture_order, imported_autocast, marker, options, shipped, targets
from .fixtures.declarations import (
    _padmm_checks,
    _padmm_lock,
    _padmm_needs_gpu,
    cost_baseline,
    gpu,
    gpu_benchmark,
    gpu_step,
    inductor,
    padding_baseline,
    padmm_target,
    strided,
)

__all__ = [
    "_padmm_checks",
    "_padmm_lock",
    "_padmm_needs_gpu",
    "cost_baseline",
    "gpu",
    "gpu_benchmark",
    "gpu_step",
    "inductor",
    "padding_baseline",
    "padmm_target",
    "strided",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    early_config.stash[options.VARIABLES] = dict(os.environ)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.stash.setdefault(options.VARIABLES, dict(os.environ))  # if a conftest loaded the plugin
    config.addinivalue_line("markers", marker.HELP)
    chosen = config.stash[options.KEY] = options.read(config)
    targets.require_named(chosen.targets)
    shipped.add_suites(config, chosen.suites)
    if chosen.gate:
        from .session.hooks import register

        register(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    chosen = session.config.stash[options.KEY]
    may_simulate = any(name.startswith("sm_") for name in chosen.targets)
    if not (may_simulate or (chosen.gate and "auto" in chosen.targets)):
        return (yield)
    with imported_autocast.enabled():
        return (yield)


@pytest.hookimpl(trylast=True)  # the target comes last in a test's id
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    targets.parametrize(metafunc)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    marker.check_all(items)
    fixture_order.put_gpu_step_first(items)
    targets.raise_if_unusable(config, items)


@pytest.hookimpl(tryfirst=True, specname="pytest_runtest_setup")
def pytest_runtest_setup_nightly(item: pytest.Item) -> None:
    marker.skip_if_nightly(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from deferred.around_setup(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from deferred.around_call(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from deferred.around_teardown(item))
