"""Hand samples to pytest-benchmark for its table, JSON and histograms, never for a verdict.

The controller adds them directly, since the `benchmark` fixture takes only one series for each
test, and none under xdist.
"""

import contextlib
import os
import types
from collections.abc import Iterator

import pytest

from ...gate.schema.results import Samples


def add(config: pytest.Config, test: str, samples: list[Samples]) -> None:
    session = config.pluginmanager.get_plugin("pytest-benchmark")
    if session is None or _switched_off(config) or not _asked_for(config):
        return
    from pytest_benchmark.stats import Metadata

    function, _, parameters = test.partition("[")
    for each in samples:
        suffix = f" {each.name}" if len(samples) > 1 else ""
        source = types.SimpleNamespace(
            name=test.partition("::")[2] + suffix,
            fullname=test + suffix,
            group=function,
            param=parameters.removesuffix("]"),
            params=None,
            extra_info={"method": each.method, "peak_bytes": each.peak_bytes},
            cprofile_stats=None,
            has_error=False,
        )
        series = Metadata(source, iterations=1, options={"timer": each.method})  # type: ignore[no-untyped-call]
        for microseconds in each.samples_us:
            series.update(microseconds / 1e6)  # type: ignore[no-untyped-call]
        session.benchmarks.append(series)


def _asked_for(config: pytest.Config) -> bool:
    """Return whether -v or a --benchmark option was given. The table is too long for a default."""
    words = [*config.invocation_params.args, *config.getini("addopts")]
    words += os.environ.get("PYTEST_ADDOPTS", "").split()
    return config.get_verbosity() > 0 or any(str(w).startswith("--benchmark-") for w in words)


def _switched_off(config: pytest.Config) -> bool:
    option = config.option
    disabled = option.benchmark_disable and not option.benchmark_enable
    return bool(disabled or (option.benchmark_skip and not option.benchmark_only))


@contextlib.contextmanager
def counted_as_benchmarks(config: pytest.Config, items: list[pytest.Item]) -> Iterator[None]:
    """Keep `gpu_benchmark` tests under `--benchmark-only`, which looks for `benchmark`."""
    lists = (getattr(item, "fixturenames", []) for item in items)
    only = config.getoption("benchmark_only", False)
    timing = [names for names in lists if only and "gpu_benchmark" in names]
    for names in timing:
        names.append("benchmark")
    try:
        yield
    finally:
        for names in timing:
            names.pop()
