"""A plugin for asv's runs: compile once, so that no test's compile time includes start-up."""

import pytest

_WARM = pytest.StashKey[set[str]]()


@pytest.fixture(autouse=True)
def _padmm_warm_up(request: pytest.FixtureRequest) -> None:
    if "inductor" not in request.fixturenames or "padmm_target" not in request.fixturenames:
        return
    import torch

    from .checks.deferred import TestProgress
    from .fixtures.inductor import Inductor

    target = request.getfixturevalue("padmm_target")
    warm = request.config.stash.setdefault(_WARM, set())
    if target.name not in warm:
        warm.add(target.name)
        inductor = Inductor(target, request.getfixturevalue("_padmm_lock"), TestProgress())
        square = torch.ones(5, 5, device=target.device)
        inductor(torch.mm, square, square, config={"force_shape_pad": True})
        inductor.close()
