"""Padding checks on made-up records, so that a generated project compiles nothing."""

import pytest

from pytest_padmm.gate.compare.padding import PADDING
from pytest_padmm.gate.schema.baselines import Decision, Padding
from pytest_padmm.plugin.checks import deferred


@pytest.fixture
def decide(_padmm_checks):
    """Check that a matmul's N is padded by `extra`. With None, there is no matmul."""

    def check(extra, name=None):
        matmul = Decision("mm", (8, 8, 9), "float32", "forward", (0, 0, extra), (0, 0, 7), "forced")
        _padmm_checks.check(PADDING, name, Padding(() if extra is None else (matmul,), ()))

    return check


@pytest.fixture
def cannot_tell(request):
    def skip():
        deferred.progress(request.node).cannot_tell.append("cpu cannot tell this")
        pytest.skip("cpu cannot tell this")

    return skip
