"""`gpu_benchmark.measurement`, under a simulated timer."""

import pytest

MODULE = """
import pytest
from simulated_timer import simulated_benchmark

def test_it(simulated_benchmark, request):
    def last():
        measured = simulated_benchmark.measurement
        return measured and round(measured.median_us, -2)

    gated = request.config.getoption("padmm")
    simulated_benchmark(lambda: 100)
    assert last() == (100 if gated else None)
    assert simulated_benchmark.time(lambda: 200) is simulated_benchmark.measurement
    simulated_benchmark(lambda: 300)
    assert last() == (300 if gated else None)

    for measure in (simulated_benchmark, simulated_benchmark.time):
        simulated_benchmark.time(lambda: 400)
        with pytest.raises(ZeroDivisionError):
            measure(lambda: 1 / 0)
        assert last() is None
"""


@pytest.mark.parametrize("options", [(), ("--padmm", "--padmm-update")], ids=["plain", "gated"])
def test_it_is_never_that_of_an_earlier_call(options, project):
    project.write(test_a=MODULE)
    project.run(*options).assert_outcomes(passed=1)
