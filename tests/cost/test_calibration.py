"""The shipped rates: their fit to the stored microbenchmarks, and each GPU's own."""

import dataclasses
import itertools
import statistics

import msgspec
import pytest
from conftest import ROOT

from pytest_padmm import cli
from pytest_padmm.calibrate.counting import count_readings
from pytest_padmm.calibrate.fit import time_of
from pytest_padmm.calibrate.readings import Readings
from pytest_padmm.compile.targets import target, unmet_need
from pytest_padmm.cost.aten_families import FAMILIES
from pytest_padmm.cost.counts import CountedKernel
from pytest_padmm.cost.price import estimate, rates
from pytest_padmm.rules.gpus import BY_NAME, Gpu

pytestmark = pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton")
SHIPPED = rates.rates_for(BY_NAME["h200"])


@pytest.fixture(scope="module")
def measured():
    return msgspec.json.decode((ROOT / "benchmarks/h200_readings.json").read_bytes(), type=Readings)


def matmul(m, k, n):
    traffic = {"plain": 2 * (m * k + k * n + m * n)}
    return CountedKernel("matmul", "mm", "bfloat16", (1, m, k, n), traffic, 2 * m * k * n)


def test_the_library_kernels_rates_are_what_a_fit_gives(measured, tmp_path, capsys):
    """Fit a part of the readings. Fused kernels are slow to count, and differ by torch version."""

    def is_kept(case):
        is_float32_matmul = case.family == "matmul" and case.params["dtype"] == "float32"
        return is_float32_matmul or case.params.get("op") in ("copy", "fill", "cast", "sort")

    kept = [each for each in measured.readings if each.case.family != "compiled"]
    kept = [*(each for each in kept if is_kept(each.case)), *kept[:40]]
    readings, written = tmp_path / "readings.json", tmp_path / "rates.json"
    older = msgspec.structs.replace(measured, readings=kept, torch="2.10.0")
    readings.write_bytes(msgspec.json.encode(older))
    assert cli.main(["calibrate", "--readings", str(readings), "--rates", str(written)]) == 0
    assert "taken with torch 2.10.0" in capsys.readouterr().out
    fitted = rates.read(written)
    counted = [
        (r, k) for r, k in count_readings(kept[:-40]) if r.case.params.get("op") in (None, "sort")
    ]
    assert len(counted) > 200
    shipped_us = [estimate.total_us(kernels, SHIPPED) for _, kernels in counted]
    assert [estimate.total_us(k, fitted) for _, k in counted] == pytest.approx(shipped_us, rel=0.02)
    assert sum(shipped_us) == pytest.approx(sum(time_of(each) for each, _ in counted), 0.1)


@pytest.mark.parametrize("size", "kn")
def test_an_odd_width_is_priced_without_bias_on_either_side_of_a_layer(measured, size):
    """An odd N also misaligns the result, which costs a quarter more than an odd K."""
    layer = {"layout": "nt", "dtype": "bfloat16"}.items()
    odd = [
        r
        for r in measured.readings
        if layer <= r.case.params.items() and r.case.params[size] % 64 == 1
    ]
    errors = [
        estimate.total_us(kernels, SHIPPED) / time_of(each)
        for each, kernels in count_readings(odd)
        if time_of(each) > 50
    ]
    assert len(errors) >= 8
    assert statistics.median(errors) == pytest.approx(1, abs=0.03)


def test_each_family_of_ops_has_measured_rates():
    missing = [
        f for f in FAMILIES if not any(n.startswith(f"aten {f} ") for n in SHIPPED.rooflines)
    ]
    assert missing == []


@pytest.mark.parametrize("name", BY_NAME)
def test_a_matmul_that_doubles_does_not_get_much_cheaper(name):
    """An A100's own times fall by up to a tenth from 32 to 64 rows, as cuBLAS changes kernels."""
    own, sizes = rates.rates_for(BY_NAME[name]), [2**power for power in range(17)]
    for *others, axis in itertools.product(sizes[6::2], sizes[6::2], range(3)):
        shapes = ((*others[:axis], size, *others[axis:]) for size in sizes[3:])
        times = [estimate.time_us(matmul(*each), own) for each in shapes]
        assert all(later > 0.9 * earlier - 0.5 for earlier, later in itertools.pairwise(times)), (
            others
        )


def test_a_gpu_is_known_by_its_name_and_not_by_its_capability():
    h100, h200 = (rates.rates_for(target(name).simulated_gpu) for name in ("h100", "h200"))
    assert (target("h100").name, h100.calibrated, h200.calibrated) == ("sm_90", True, True)
    decode = matmul(8, 8192, 32768)
    assert estimate.time_us(decode, h100) > 1.25 * estimate.time_us(decode, h200)
    other = rates.rates_for(dataclasses.replace(BY_NAME["h100"], name="NVIDIA H800"))
    assert not other.calibrated


@pytest.mark.parametrize(
    ("name", "capability", "sms", "mhz", "published_tflops"),
    [
        ("NVIDIA A10G", (8, 6), 80, 1710, 70),
        ("NVIDIA GeForce RTX 4090", (8, 9), 128, 2520, 165),
        ("NVIDIA GeForce RTX 5090", (12, 0), 170, 2407, 210),
        ("AMD Instinct MI300X", (9, 4), 304, 2100, 1307),
    ],
)
def test_an_unknown_gpus_peak(name, capability, sms, mhz, published_tflops):
    gpu = Gpu(name, capability, sms, mhz, 1000, 384, 1 << 34, 1 << 22)
    assert gpu.peak_tflops["half"] == pytest.approx(published_tflops, rel=0.01)


def test_a_report_keeps_only_the_rates_that_are_not_shipped():
    slower = msgspec.structs.replace(SHIPPED.rooflines["matmul float32"], tflops=1)
    own = msgspec.structs.replace(SHIPPED, rooflines=SHIPPED.rooflines | {"matmul float32": slower})
    assert len(rates.abridged(own).rooflines) == 4
    assert rates.completed(rates.abridged(own)) == own


def test_a_file_that_holds_no_readings_is_refused(tmp_path, capsys):
    (tmp_path / "a.json").write_text("[]")
    assert cli.main(["calibrate", "--readings", str(tmp_path / "a.json")]) == 4
    assert "holds no readings" in capsys.readouterr().err


@pytest.mark.parametrize("name", BY_NAME)
def test_a_misaligned_matmul_never_beats_an_aligned_one(name):
    own, even = rates.rates_for(BY_NAME[name]), matmul(37, 2048, 64)
    odd = msgspec.structs.replace(even, layout="nn", alignment=(2, 32, 32))
    assert estimate.time_us(odd, own) >= estimate.time_us(even, own)
