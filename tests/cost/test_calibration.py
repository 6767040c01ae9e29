"""The shipped rates are the fit of the H100's stored microbenchmarks."""

import statistics

import msgspec
import pytest
from conftest import ROOT

from pytest_padmm import cli
from pytest_padmm.calibrate.counting import count_kernels
from pytest_padmm.calibrate.fit import time_of
from pytest_padmm.calibrate.readings import Readings
from pytest_padmm.compile.targets import unmet_need
from pytest_padmm.cost.price import estimate, rates
from pytest_padmm.rules.gpus import GPUS

pytestmark = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")


@pytest.fixture(scope="module")
def measured():
    return msgspec.json.decode((ROOT / "benchmarks/h100_readings.json").read_bytes(), type=Readings)


def test_the_library_kernels_rates_are_what_a_fit_gives(measured, tmp_path, capsys):
    """Fused kernels are left out: they are slow to count, and differ by torch version."""
    kept = [each for each in measured.readings if each.case.family != "compiled"]
    readings, written = tmp_path / "readings.json", tmp_path / "rates.json"
    older = msgspec.structs.replace(measured, readings=kept, torch="2.10.0")
    readings.write_bytes(msgspec.json.encode(older))
    assert cli.main(["calibrate", "--readings", str(readings), "--rates", str(written)]) == 0
    assert "taken with torch 2.10.0" in capsys.readouterr().out
    fitted, shipped = rates.read(written), rates.rates_for(GPUS["sm_90"])
    matmuls = [each for each in kept if each.case.family == "matmul" and not each.error]
    kernels = list(filter(None, map(count_kernels, matmuls)))
    assert len(kernels) > 100
    assert [estimate.total_us(each, fitted) for each in kernels] == pytest.approx(
        [estimate.total_us(each, shipped) for each in kernels], rel=0.02
    )
    total_us = sum(time_of(each) for each in matmuls if count_kernels(each))
    assert sum(estimate.total_us(each, shipped) for each in kernels) == pytest.approx(total_us, 0.1)


@pytest.mark.parametrize("size", "kn")
def test_an_odd_width_is_priced_without_bias_on_either_side_of_a_layer(measured, size):
    """An odd N also misaligns the result, which costs a quarter more than an odd K."""
    shipped, layer = rates.rates_for(GPUS["sm_90"]), {"layout": "nt", "dtype": "bfloat16"}.items()
    errors = [
        estimate.total_us(count_kernels(each), shipped) / time_of(each)
        for each in measured.readings
        if layer <= each.case.params.items() and each.case.params[size] % 64 == 1
        if time_of(each) > 50
    ]
    assert len(errors) >= 8
    assert statistics.median(errors) == pytest.approx(1, abs=0.03)


def test_a_file_that_holds_no_readings_is_refused(tmp_path, capsys):
    (tmp_path / "a.json").write_text("[]")
    assert cli.main(["calibrate", "--readings", str(tmp_path / "a.json")]) == 4
    assert "holds no readings" in capsys.readouterr().err
