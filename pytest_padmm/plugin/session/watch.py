"""`--padmm-watch`: gate the padding and the costs of tests that use none of the fixtures."""

import functools
from collections.abc import Iterator

import pytest

from ...compile.gpu_rates import rates_on
from ...compile.targets import target
from ...compile.watch import Watched, watching
from ...cost.price.step import Cost
from ...gate.compare.padding import PADDING
from ..checks import deferred
from ..checks.conclusion import start_checks
from ..checks.padding import padding_of_graphs
from ..checks.stash import RESULT
from ..config import options, targets, warning_filters
from ..fixtures import padmm_target
from ..fixtures.cost_baseline import check_cost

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
        with (
            padmm_target.using_device(self._target, request) as lock,
            watching(self._target, lock) as watched,
        ):
            deferred.add(request, functools.partial(self._check, request, watched))
            yield

    def _check(self, request: pytest.FixtureRequest, watched: Watched) -> list[str]:
        """Check what the test compiled. Return no failure: the baseline checks report theirs."""
        state = deferred.progress(request.node)
        if state.skipped:
            return []
        checks = start_checks(request, self._target)
        has_baseline, graphs = _CHECK in checks.expected.padding, watched.graphs()
        if not (graphs or has_baseline or checks.is_made_at_base(PADDING.name, _CHECK)):
            del request.node.stash[RESULT]
            return []
        request.node.stash[targets.OPENED] = (self._target.name, self._target.description)
        if graphs or not (checks.updating or state.ended_early):
            checks.check(PADDING, _CHECK, padding_of_graphs(graphs))
        # A baseline from before costs were watched passes, until an update adds its cost.
        is_older = has_baseline and _CHECK not in checks.expected.cost and not checks.recording
        is_older &= not checks.is_made_at_base("cost", _CHECK)
        if graphs and watched.meter.works and not is_older:
            rates = rates_on(self._target, request.config.stash[options.KEY].baselines)
            check_cost(
                checks, _CHECK, Cost(watched.counted(), rates), self._target.name, state.notes
            )
        return []
