"""The SM clock, from spans in cycles and in nanoseconds."""

import numpy as np
import pytest

from pytest_padmm.timing.blocking_kernel import mean_mhz

SPAN = (15_840, 8_000)


@pytest.mark.parametrize("held_up", [(900_000, 8_000), (15_840, 450_000), (-5, 8_000)])
def test_a_span_that_was_held_up_does_not_count(held_up):
    assert mean_mhz(*np.array([SPAN] * 99 + [held_up]).T) == pytest.approx(1980)


def test_spans_at_other_clocks_all_count():
    assert mean_mhz(*np.array([SPAN, (14_400, 8_000)]).T) == pytest.approx(1890)
