import dataclasses
import functools

import pytest

from pytest_padmm.inductor.targets import unmet_need


@pytest.fixture
def simulated_cards():
    if need := unmet_need("sm_90"):
        pytest.skip(f"needs simulated cards: {need}")


@pytest.fixture
def rewritten(padmm_target, inductor):
    """`inductor` for tests of the shape padding pass alone, which on a CPU skip the lowering."""
    lowers = padmm_target.is_real_gpu
    return functools.partial(inductor, target=dataclasses.replace(padmm_target, lowers=lowers))


@pytest.fixture
def strided_on_cpu(strided):
    """Operands for a simulated card, whatever the test's own target is."""
    return functools.partial(strided, device="cpu")
