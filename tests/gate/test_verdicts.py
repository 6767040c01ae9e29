"""Latency verdicts against a baseline, on records made by hand."""

import pytest
from msgspec.structs import replace

from pytest_padmm.gate.compare import latency_verdicts, ratio_verdicts
from pytest_padmm.gate.schema.baselines import Control, Latency, StoredRatio, StoredStreaming
from pytest_padmm.report.findings import latency_text as words

CONTROL = Control(matmul_us=180, copy_us=21, host_us=115, matmul_mhz=1600)


def took(median, spread=0.0, outcome=()):
    return Latency("method", median, (median - spread, median + spread), {}, outcome)


def on_gpu(median, mhz, kernels=None, method="kernel/", **control):
    return replace(
        took(median),
        method=method,
        clock_mhz=mhz,
        kernels_us=kernels or {"gemm": median},
        control=replace(CONTROL, **control),
    )


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [
        (took(100), took(102.9), "same"),
        (took(100), took(103.1), "slower"),
        (took(100), took(96.9), "faster"),
        (took(100, 1), took(104, 1), "inconclusive"),
        (took(100, 1), took(100, 3), "inconclusive"),
        (took(2), took(2.4), "same"),
        (took(2), took(2.6), "slower"),
    ],
)
def test_latency_verdicts(before, now, verdict):
    assert latency_verdicts.judge(before, now, threshold=3).verdict == verdict


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        ([took(100)], "same"),
        ([took(110), took(110)], "slower"),
        ([took(110), took(100)], "same"),
        ([took(110), took(104, 3), took(110)], "slower"),
        ([took(104, 3), took(104, 3), took(110)], "inconclusive"),
    ],
)
def test_a_slowdown_is_measured_again_before_it_fails(readings, verdict):
    remaining = iter(readings)
    assert (
        latency_verdicts.judge_with_retries(
            took(100), lambda effort: next(remaining), threshold=3
        ).verdict
        == verdict
    )
    assert not list(remaining)


def streamed(matmul_us, rest_us, gpu, calls="digest"):
    part = StoredStreaming(calls, matmul_us, (rest_us, rest_us))
    return replace(on_gpu(matmul_us + rest_us, 1600, gpu=gpu), streaming=part)


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        pytest.param(streamed(107, 0, "b"), "same", id="a slower GPU"),
        pytest.param(streamed(94, 4, "b"), "slower", id="hidden by a faster GPU"),
        pytest.param(streamed(112, 0, "b"), "slower", id="more than GPUs differ by"),
        pytest.param(streamed(107, 0, "a"), "slower", id="on the same GPU"),
        pytest.param(streamed(107, 0, "b", "other"), "slower", id="other kernels or sizes"),
    ],
)
def test_a_matmul_that_streams_its_weight_may_differ_between_gpus(now, verdict):
    assert latency_verdicts.judge(streamed(100, 0, "a"), now, threshold=3).verdict == verdict


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        pytest.param(on_gpu(104, 1538, matmul_mhz=1538), "same", id="a slower chip"),
        pytest.param(on_gpu(96, 1667, matmul_mhz=1667), "same", id="a faster chip"),
        pytest.param(on_gpu(101, 1667, matmul_mhz=1667), "slower", id="hidden by a faster chip"),
        pytest.param(on_gpu(105, 1600, matmul_mhz=1538), "slower", id="the chip is no excuse"),
        pytest.param(on_gpu(120, 1333, matmul_mhz=1333), "inconclusive", id="lowered clocks"),
        pytest.param(on_gpu(110, 1454), "inconclusive", id="a power cap in the call"),
        pytest.param(on_gpu(700, 1333, matmul_mhz=1333), "slower", id="more than a bad GPU"),
        pytest.param(on_gpu(115, 1600, copy_us=25), "inconclusive", id="slow memory"),
        pytest.param(on_gpu(110, 1600, matmul_us=198), "slower", id="a slower library"),
        pytest.param(on_gpu(100, 1830, {"other": 100}), "same", id="a kernel of less power"),
        pytest.param(on_gpu(105, 1500, {"other": 105}), "slower", id="a kernel of more power"),
        pytest.param(on_gpu(104, None, matmul_mhz=1538), "inconclusive", id="no clock counted"),
    ],
)
def test_a_bad_machine_is_told_from_a_bad_change(now, verdict):
    assert latency_verdicts.judge(on_gpu(100, 1600), now, threshold=3).verdict == verdict


@pytest.mark.parametrize(("host_us", "verdict"), [(115, "slower"), (150, "inconclusive")])
def test_a_slow_host_casts_doubt_on_its_share(host_us, verdict):
    before = on_gpu(100, None, {"gemm": 50}, "end_to_end/")
    now = on_gpu(112, None, {"gemm": 50}, "end_to_end/", host_us=host_us)
    judged = latency_verdicts.judge(before, now, threshold=3)
    assert judged.verdict == verdict
    assert ("the time went to the host" in words.verdict(judged)) == (verdict == "slower")


@pytest.mark.parametrize("change", [{"disturbance": "another process"}, {"method": "events"}])
@pytest.mark.parametrize("median", [50, 100, 700])
def test_an_obstacle_leaves_any_time_inconclusive(median, change):
    judged = latency_verdicts.judge_with_retries(
        took(100), lambda effort: replace(took(median), **change), 3
    )
    assert judged.verdict == "inconclusive"
    assert next(iter(change.values())) in words.verdict(judged)


def test_a_slowdown_names_its_kernels():
    before = on_gpu(300, 1600, {"gemm": 200, "pad": 50, "steady": 30, "fill": 20})
    now = on_gpu(520, 1600, {"gemm": 260, "copy": 210, "steady": 30.2, "fill": 19.8})
    assert words.verdict(latency_verdicts.judge(before, now, 3)).splitlines() == [
        "latency: 300 us -> 520 us, 1.73x slower [1.73, 1.73], confirmed",
        "  appeared, 210 us: copy",
        "  slowed, 200 us -> 260 us: gemm",
        "  vanished, 50.0 us: pad",
    ]


def test_a_kernel_that_took_less_time_is_not_called_slowed():
    now = on_gpu(1100, 1630, {"gemm": 995, "copy": 105}, matmul_mhz=1630)
    assert "gemm" not in words.verdict(latency_verdicts.judge(on_gpu(1000, 1600), now, 3))


@pytest.mark.parametrize(
    ("before", "now", "grew"),
    [
        (10**8, 10**8 + 10**6, False),
        (10**8, 102 * 10**6, True),
        (0, 512, False),
        (None, 9**9, False),
    ],
)
def test_memory_growth(before, now, grew):
    assert latency_verdicts.memory_grew(before, now) == grew


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        ([2.15], "same"),
        ([1.5], "faster"),
        ([2.2, 2.2], "slower"),
        ([2.2, 2.0], "same"),
        ([None, 2.2], "inconclusive"),
    ],
)
def test_a_ratio_against_its_baseline(readings, verdict):
    def ratio(value):
        return StoredRatio("method", value or 2, (value or 2,) * 2, (), None if value else "busy")

    first, *rest = map(ratio, readings)
    assert (
        ratio_verdicts.judge_with_retries(ratio(2), first, rest.pop, threshold=3).verdict == verdict
    )
    assert not rest


def test_the_steadiest_of_a_few_measurements_is_stored():
    def stored(*readings):
        remaining = iter(readings)
        return latency_verdicts.measure_for_baseline(lambda effort: next(remaining))

    busy = replace(took(100), disturbance="another process")
    assert stored(took(100, 0.5)) == took(100, 0.5)
    assert stored(took(100, 3), took(101, 2), busy) == took(101, 2)
    assert stored(busy, busy, busy).disturbance
