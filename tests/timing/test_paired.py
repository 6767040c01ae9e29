"""Paired comparisons, on simulated samples."""

import collections

import numpy as np
import pytest

from pytest_padmm.timing import meters, paired
from pytest_padmm.timing.samples import Measurement

TICK_US = 0.032


class Gpu:
    """Noise, a drift that both sides share, rare long calls, and a clock that ticks."""

    def __init__(self, seed, ratio, noise, us=200.0, disturbance=None):
        self.random = np.random.default_rng(seed)
        self.ratio, self.noise, self.us, self.disturbance = ratio, noise, us, disturbance
        self.batches = 0

    def draw(self, size):
        self.batches += size
        count = 10 * size
        drift = self.us * np.exp(np.cumsum(self.random.normal(0, 0.01, count)))
        sides = []
        for scale in (1, self.ratio):
            times = scale * drift * self.random.lognormal(0, self.noise, count)
            times *= np.where(self.random.random(count) < 0.02, 3, 1)
            ticks = tuple(np.round(times / TICK_US) * TICK_US)
            sides.append(Measurement(ticks, {}, "method", disturbance=self.disturbance))
        return sides


def verdicts(count, *args, **kwargs):
    gpus = (Gpu(seed, *args, **kwargs) for seed in range(count))
    return collections.Counter(paired.compare(gpu.draw, 3).verdict for gpu in gpus)


@pytest.mark.parametrize("noise", [0.003, 0.05])
def test_a_change_of_just_the_threshold_is_an_alarm_in_under_one_percent(noise):
    assert verdicts(150, 1.03, noise)["slower"] < 0.01 * 150


def test_five_percent_is_caught():
    assert verdicts(100, 1.05, 0.01)["slower"] >= 95


def test_stopping_early_keeps_the_intervals_confidence():
    ratios = [paired.compare(Gpu(seed, 1.0, 0.03).draw, 3) for seed in range(400)]
    assert len({len(ratio.reference.samples_us) for ratio in ratios}) > 2
    assert sum(not ratio.interval[0] <= 1 <= ratio.interval[1] for ratio in ratios) <= 4


@pytest.mark.parametrize(
    ("ratio", "noise", "verdict", "batches"),
    [
        (1, 0.002, "same", 1),
        (0.5, 0.002, "faster", 1),
        (2, 0.002, "slower", 2),
        (1, 0.5, "inconclusive", 8),
    ],
)
def test_sampling_stops_when_the_answer_is_clear(ratio, noise, verdict, batches):
    gpu = Gpu(0, ratio, noise)
    assert (paired.compare(gpu.draw, 3).verdict, gpu.batches) == (verdict, batches)


def test_a_slowdown_that_does_not_repeat_is_inconclusive():
    draws = iter([Gpu(0, 2, 0.002).draw, Gpu(0, 1, 0.002).draw])
    ratio = paired.compare(lambda size: next(draws)(size), 3)
    assert ratio.verdict == "inconclusive"
    with pytest.raises(AssertionError, match=r"inconclusive: .*a second measurement disagreed"):
        ratio.assert_not_slower()


def test_a_few_ticks_are_under_the_floor():
    assert verdicts(20, 1.05, 0.001, us=1.0)["slower"] == 0


def test_a_disturbed_comparison_neither_passes_nor_fails():
    ratio = paired.compare(Gpu(0, 0.5, 0.002, disturbance="another process").draw, 3)
    for assertion in (ratio.assert_not_slower, ratio.assert_faster):
        with pytest.raises(AssertionError, match=r"inconclusive: .*another process"):
            assertion()


def test_a_trace_is_parted_at_its_flushes():
    names = ["sum<complex>", "padmm_read_clock", "a", "b", "padmm_read_clock", "sum<complex>", "a"]
    trace = [meters.KernelRecord(1000 * at, 1500, name) for at, name in enumerate(names)]
    first, second = meters.split_by_call(trace, 2)

    assert (meters.kernel_sum_us(first), meters.span_us(first)) == (3.0, 2.5)
    assert [kernel.name for kernel in second] == ["a"]
    for cut in (trace[:5], trace[2:]):
        with pytest.raises(meters.LostRecords):
            meters.split_by_call(cut, 2)
