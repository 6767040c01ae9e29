"""`--padmm-watch`: gate the padding decisions of tests that use none of the fixtures."""

from collections.abc import Iterator

import pytest

from ...gate.compare.padding import PADDING
from ...inductor.targets import target
from ...inductor.watch import watching
from ..checks import deferred
from ..checks.baselines import BaselineChecks
from ..checks.padding import padding_of_graphs
from ..checks.stash import RESULT
from ..config import targets, warning_filters
from ..fixtures import padmm_target

_CHECK = "watched"


class Watcher:
    def __init__(self, config: pytest.Config) -> None:
        chosen = targets.chosen(config)
        real = [name for name in ("cuda", "cpu") if name in chosen]
        self._target = target((real or chosen)[0])

    @pytest.fixture(autouse=True)
    def _padmm_watch(self, request: pytest.FixtureRequest) -> Iterator[None]:
        if "padmm_target" in request.fixturenames:
            yield
            return

        warning_filters.tolerate_torch()

        def check() -> list[str]:
            state = deferred.progress(request.node)
            if state.skipped:
                return []
            checks = BaselineChecks(request, self._target)
            stored = _CHECK in checks.expected.padding
            if graphs() or stored:
                request.node.stash[targets.OPENED] = (self._target.name, self._target.description)
            else:
                del request.node.stash[RESULT]
            if graphs() or (stored and not (checks.updating or state.untold or state.broken)):
                checks.check(PADDING, _CHECK, padding_of_graphs(graphs()))
            return []

        with (
            padmm_target.occupied(self._target, request) as lock,
            watching(self._target, lock) as graphs,
        ):
            deferred.add(request, check)
            yield
