"""Fit the rates of one class of kernels to its samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares

from ..cost.counts import CountedKernel
from ..cost.price.rates import CORRECTED_SIZES, Roofline
from ..cost.price.roofline import corners, operations, roofline_us

# The cost of a fused kernel's operations in instructions (from the length of libdevice's
# functions), and of each kind of access relative to a plain one. A fit starts from these weights,
# and keeps those that no microbenchmark measures.
_FUSED = {"divide": 4.0, "exp": 8.0, "tanh": 20.0, "erf": 24.0, "sin": 32.0, "simple64": 4.0}
_FUSED |= {"divide64": 32.0, "exp64": 64.0, "tanh64": 96.0, "erf64": 128.0, "sin64": 128.0}
_FUSED |= {"softmax": 20.0, "variance": 16.0, "row variance": 64.0}
_FUSED |= {"softmax64": 128.0, "variance64": 64.0}
_FUSED |= {"unaligned": 1.2, "strided": 1.2, "transposed": 4.0, "atomic": 2.0}
_FUSED |= {"index": 4.0, "contended": 1e5, "scalar access": 8.0}
_FUSED |= {"short softmax": 10.0, "cached reread": 0.2, "chain": 0.02}
_FIRST_WEIGHTS = {
    "matmul": {"start": 100.0, "chain": 0.03, "result": 1.0, "group": 32.0},
    "attention": {"softmax": 32.0, "bias": 32.0, "dropout": 32.0, "start": 64.0, "chain": 0.05}
    | {"masked score": 0.5},
    "convolution": {"start": 16.0, "chain": 0.05, "strided": 0.2, "3d": 0.2},
}
_INSTRUCTIONS_PER_CYCLE, _TYPICAL_MHZ, _BLOCKS_PER_SM = 128, 1900, 4
_PRIOR_WEIGHT = 0.03  # the pull toward the initial guess; a reading's weight is 1
_SHORT_US = 10  # shorter kernels count for less, as they do in a step
_MIN_EFFECT = 0.02
_FEWEST_TO_CORRECT, _SMOOTHNESS, _PULL_TO_ZERO, _OUTLIER = 100, 0.2, 0.15, 0.08
_FLAT_POWER, _STEEPEST_FALL, _HOLD = 8, -0.05, 0.15


class Sample(NamedTuple):
    kernels: Sequence[CountedKernel]
    time_us: float


def fit_class(
    name: str, samples: Sequence[Sample], sms: int, l2_bytes: int, max_gb_per_s: float = math.inf
) -> Roofline:
    start = _initial_guess(name, samples, sms, l2_bytes)
    rates = _least_squares(samples, start, max_gb_per_s, holds_tflops=name == "fused")
    if name in ("matmul half", "matmul float32") and len(samples) >= _FEWEST_TO_CORRECT:
        return replace(rates, corrections=_corrections(samples, rates))
    return rates


def _initial_guess(name: str, samples: Sequence[Sample], sms: int, l2_bytes: int) -> Roofline:
    """Return the best rates that any of the samples reached."""
    gb_per_s = max(sum(k.bytes_moved for k in each) / time / 1e3 for each, time in samples)
    cached = {"cached bytes": l2_bytes / 3, "cached speedup": 0.3}
    if name == "fused":
        weights = _FUSED | cached | {"cached row bytes": l2_bytes / sms / _BLOCKS_PER_SM}
        tflops = sms * _INSTRUCTIONS_PER_CYCLE * _TYPICAL_MHZ / 1e6
        return Roofline(1.5, tflops, gb_per_s, 0.8, weights)
    tflops = max(operations(each[0], {}) / time / 1e6 for each, time in samples)
    launch_us = 0.8 * min(min(time for _, time in samples), 30)
    kind, weights = samples[0].kernels[0].kind, {}
    if kind == "aten":
        for (kernel,), time_us in samples:  # no term can take more than the time of a sample
            for term in sorted(kernel.arithmetic.keys() - {"element"}):
                most = 0.5 * time_us * tflops * 1e6 / kernel.arithmetic[term]
                weights[term] = min(weights.get(term, math.inf), most)
    if "rows aligned" not in name:  # whose few sizes cannot tell a chain from a launch
        weights |= _FIRST_WEIGHTS.get(kind, {})
    start = Roofline(launch_us, tflops, gb_per_s, 0.5, weights)
    kept = {key: weight for key, weight in weights.items() if _is_used(samples, start, key)}
    is_common = name in ("aten", "matmul half") or name.startswith("aten elementwise")
    return replace(start, weights=kept | cached if is_common else kept)


def _least_squares(
    samples: Sequence[Sample], start: Roofline, max_gb_per_s: float, holds_tflops: bool
) -> Roofline:
    """Fit the relative errors, with a loss that discounts outliers."""
    keys = [key for key in start.weights if _is_used(samples, start, key)]
    gb_per_s = min(start.gb_per_s, 0.9 * max_gb_per_s)
    first = [start.launch_us, start.tflops, gb_per_s, *map(start.weights.__getitem__, keys)]

    def roofline(x: Sequence[float], digits: int = 17) -> Roofline:
        """Decode `x`: the overlap, and then the logarithm of a factor for each of `first`."""

        def rounded(number: float) -> float:
            return float(f"{number:.{digits}g}")

        values = (each * math.exp(n) for each, n in zip(first, x[1:], strict=True))
        launch, tflops, gb_per_s, *fitted = map(rounded, values)
        weights = {key: rounded(weight) for key, weight in start.weights.items()}
        weights.update(zip(keys, fitted, strict=True))
        return Roofline(launch, tflops, gb_per_s, round(rounded(x[0]), digits), weights)

    def errors(x: Sequence[float]) -> list[float]:
        rates = roofline(x)
        misses = [
            math.log(_time_us(kernels, rates) / time) * math.sqrt(time / (time + _SHORT_US))
            for kernels, time in samples
        ]
        return misses + [_PRIOR_WEIGHT * n for n in (x[0] - start.overlap, *x[1:])]

    lower, upper = [0.0] + [-8.0] * len(first), [1.0] + [8.0] * len(first)
    if holds_tflops:  # it is the unit of the weights
        lower[2], upper[2] = -1e-9, 1e-9
    upper[3] = min(8, math.log(max_gb_per_s / gb_per_s))
    x = np.array([start.overlap, *[0.0] * len(first)])
    options = {"loss": "soft_l1", "f_scale": 0.1, "ftol": 1e-4, "max_nfev": 40}
    return roofline(least_squares(errors, x, bounds=(lower, upper), **options).x, digits=3)


def _corrections(samples: Sequence[Sample], rates: Roofline) -> tuple[float, ...]:
    """Fit a smooth grid to what the rates miss, in rounds that discount outliers."""
    shape = tuple(map(len, CORRECTED_SIZES))
    shares, unit = np.zeros((len(samples), math.prod(shape))), np.eye(math.prod(shape))
    for row, sample in zip(shares, samples, strict=True):
        for at, share in corners(sample.kernels[0]):
            row[at] += share
    missed = np.log([time_us / _time_us(kernels, rates) for kernels, time_us in samples])
    slopes = [np.diff(unit.reshape(*shape, -1), axis=axis) for axis in range(len(shape))]
    rough = np.vstack([*(each.reshape(-1, len(unit)) for each in slopes), _PULL_TO_ZERO * unit])
    # Few rows add nothing to the rates' time, so a falling correction would make more rows cheaper.
    few_rows = slopes[0][: CORRECTED_SIZES[0].index(_FLAT_POWER)].reshape(-1, len(unit))
    trust, is_falling = np.ones(len(samples)), np.zeros(len(few_rows), dtype=bool)
    for _ in range(12):
        weighted, held = shares.T * trust, few_rows[is_falling]
        penalty = _SMOOTHNESS**2 * rough.T @ rough + _HOLD * held.T @ held
        grid = np.linalg.solve(weighted @ shares + penalty, weighted @ missed)
        trust = 1 / (1 + ((shares @ grid - missed) / _OUTLIER) ** 2)
        is_falling |= few_rows @ grid < _STEEPEST_FALL
    return tuple(round(float(each), 3) + 0.0 for each in grid)


def _time_us(kernels: Sequence[CountedKernel], rates: Roofline) -> float:
    return sum(roofline_us(each, rates) for each in kernels)


def _is_used(samples: Sequence[Sample], rates: Roofline, key: str) -> bool:
    return has_effect(samples, rates, key, factor=8)


def has_effect(samples: Sequence[Sample], rates: Roofline, key: str, factor: float = 2) -> bool:
    """Return whether a larger weight would noticeably change the estimate of any sample."""
    larger = replace(rates, weights=rates.weights | {key: factor * rates.weights[key]})
    return any(
        abs(_time_us(each, larger) / _time_us(each, rates) - 1) > _MIN_EFFECT for each, _ in samples
    )
