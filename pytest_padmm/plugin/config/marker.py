"""Read and validate `@pytest.mark.padmm`."""

import re
from typing import Any, NamedTuple

import pytest

from ...rules.cluster import GPUS_PER_NODE, Cluster
from ...rules.gpus import TARGETS
from . import options

HELP = (
    "padmm(targets=None, capability=None, memory_gb=None, threshold=None, nightly=False, "
    "gpus=1, gpus_per_node=8): "
    "where a pytest-padmm test runs, and the slowdown in percent that fails it"
)


class Marker(NamedTuple):
    targets: tuple[str, ...] | None = None
    capability: tuple[int, int] | None = None
    memory_gb: float | None = None
    threshold: float | None = None
    nightly: bool = False
    gpus: int = 1
    gpus_per_node: int = GPUS_PER_NODE

    @property
    def cluster(self) -> Cluster:
        return Cluster(self.gpus, self.gpus_per_node)


def read(item: pytest.Item) -> Marker:
    """Merge the test's markers. The closest one wins for each argument."""
    where = f"{item.nodeid}: @pytest.mark.padmm"
    given: dict[str, Any] = {}
    for mark in item.iter_markers("padmm"):
        if mark.args:
            raise pytest.UsageError(f"{where} takes keyword arguments only")
        given = {**mark.kwargs, **given}
    for key in given:
        options.check_choice(key, Marker._fields, where)

    if (targets := given.get("targets")) is not None:
        several = isinstance(targets, (list, tuple))
        given["targets"] = tuple(targets) if several else (targets,)
        for target in given["targets"] or [None]:
            options.check_choice(target, TARGETS, f"{where}(targets=)")
    if (capability := given.get("capability")) is not None:
        found = re.fullmatch(r"[(\[]?(\d{1,2})(?:\.|, )(\d)[)\]]?", str(capability))
        if not found:
            raise pytest.UsageError(f"{where}: capability is like (9, 0), got {capability!r}")
        given["capability"] = (int(found[1]), int(found[2]))
    if (memory := given.get("memory_gb")) is not None and not isinstance(memory, (int, float)):
        raise pytest.UsageError(f"{where}: memory_gb is a number, got {memory!r}")
    if given.get("threshold") is not None:
        given["threshold"] = options.parse_percent(given["threshold"], f"{where}(threshold=)")
    marker = Marker(**given)
    try:
        has_ranks = marker.cluster.gpus > 1
    except ValueError as error:
        raise pytest.UsageError(f"{where}: {error}") from None
    if has_ranks and "gpu_step" not in getattr(item, "fixturenames", ()):
        raise pytest.UsageError(f"{where}(gpus=) needs the gpu_step fixture")
    return marker


def threshold(item: pytest.Item) -> float:
    """Return the slowdown, in percent, that fails this test."""
    own = read(item).threshold
    return item.config.stash[options.KEY].threshold if own is None else own


def check_all(items: list[pytest.Item]) -> None:
    """Refuse a bad marker before any test runs."""
    for item in items:
        read(item)


def skip_if_nightly(item: pytest.Item) -> None:
    if read(item).nightly and not item.config.stash[options.KEY].nightly:
        pytest.skip("nightly: add --padmm-nightly")
