"""Set `gpu_step` up first, so that a test's other fixtures can use "cuda" too."""

import pytest

_FIXTURE = "gpu_step"


def put_gpu_step_first(items: list[pytest.Item]) -> None:
    """Only fixtures that are shared with other tests stay earlier, since those must see no GPU."""
    tests = [item for item in items if isinstance(item, pytest.Function)]
    steps = [test for test in tests if _FIXTURE in test.fixturenames]
    if not steps:
        return
    others = (test for test in tests if _FIXTURE not in test.fixturenames)
    used_elsewhere = {name for test in others for name in test.fixturenames}
    for test in steps:
        definitions = test._fixtureinfo.name2fixturedefs
        lasting = {name for name, each in definitions.items() if each[-1].scope != "function"}
        first = [name for name in test.fixturenames if name in lasting & used_elsewhere]
        test.fixturenames[:] = dict.fromkeys([*first, _FIXTURE, *test.fixturenames])
