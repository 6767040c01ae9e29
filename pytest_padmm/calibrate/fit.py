"""Fit the rates of each kernel class to the microbenchmarks of that class."""

import collections
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares

from ..cost.counts import CountedKernel
from ..cost.price import estimate
from ..cost.price.classes import ODD_LENGTH, classes
from ..cost.price.rates import FORMAT, Rates, Roofline
from ..errors import UsageError
from .readings import CaseReading, Readings

# The cost of a fused kernel's operations in instructions (from the length of libdevice's
# functions), and of each kind of access relative to a plain one. A fit starts from these weights,
# and keeps those that no microbenchmark measures.
_FUSED = {"divide": 4.0, "exp": 8.0, "tanh": 20.0, "erf": 24.0, "sin": 32.0, "simple64": 4.0}
_FUSED |= {"divide64": 32.0, "exp64": 64.0, "tanh64": 96.0, "erf64": 128.0, "sin64": 128.0}
_FUSED |= {"softmax": 20.0, "variance": 16.0, "row variance": 64.0}
_FUSED |= {"softmax64": 128.0, "variance64": 64.0}
_FUSED |= {"unaligned": 1.2, "strided": 1.2, "transposed": 4.0, "atomic": 2.0}
_FUSED |= {"index": 4.0, "contended": 1e5}
_ATTENTION = {"softmax": 32.0, "bias": 32.0, "dropout": 32.0}
_INSTRUCTIONS_PER_CYCLE, _TYPICAL_MHZ, _BLOCKS_PER_SM = 128, 1900, 4
_PRIOR_WEIGHT = 0.03  # the pull toward the initial guess; a reading's weight is 1
_SHORT_US = 20  # shorter kernels count for less, as they do in a step
_MIN_EFFECT = 0.1


class Sample(NamedTuple):
    kernels: Sequence[CountedKernel]
    time_us: float


def time_of(reading: CaseReading, kernels: slice = slice(None)) -> float:
    """Average the best cold and the best warm time, since a step finds some operands in L2.

    The best of the repeats is taken because noise only adds time.
    """
    states = (reading.cold_us, reading.warm_us)
    return statistics.mean(min(sum(each[kernels]) for each in repeats) for repeats in states)


def fit(
    measured: Readings, counted: Sequence[tuple[CaseReading, Sequence[CountedKernel]]]
) -> Rates:
    samples: dict[str, list[Sample]] = collections.defaultdict(list)
    for reading, kernels in counted:
        if reading.case.family == "compiled" and len(kernels) == len(reading.kernels):
            for at, kernel in enumerate(kernels):
                if kernel.kind == "fused":
                    samples["fused"].append(Sample([kernel], time_of(reading, slice(at, at + 1))))
        elif kernels and (time_us := time_of(reading)):
            for name, used in _classes_of(reading, kernels):
                samples[name].append(Sample(used, time_us))
    if missing := {"aten", "fused", "matmul half"} - samples.keys():
        raise UsageError(f"no microbenchmark was measured for {', '.join(sorted(missing))}")
    rooflines, assumed = {}, list[str]()
    max_gb_per_s = math.inf  # until the class "aten", which sorts first, is fitted
    for name, own in sorted(samples.items()):
        start = _initial_guess(name, own, measured)
        rooflines[name] = fitted = _fit_roofline(own, start, max_gb_per_s)
        if name == "aten":
            max_gb_per_s = fitted.gb_per_s
        assumed += (f"{name}: {key}" for key in fitted.weights if not _has_effect(own, fitted, key))
    if "matmul 8-bit" not in rooflines:
        half = rooflines["matmul half"]
        rooflines["matmul 8-bit"] = replace(half, tflops=2 * half.tflops)
        assumed.append("matmul 8-bit: twice the rate of half")
    if older := rooflines.get("matmul half rows aligned to 4 bytes"):
        # It is the same older kernel, with loads that are four times as wide.
        rooflines[ODD_LENGTH] = replace(older, tflops=2 * older.tflops)
        assumed.append(f"{ODD_LENGTH}: twice the rate of rows aligned to 4 bytes")
    return Rates(FORMAT, measured.gpu, True, rooflines, tuple(assumed))


def _classes_of(
    reading: CaseReading, kernels: Sequence[CountedKernel]
) -> list[tuple[str, Sequence[CountedKernel]]]:
    """Return the classes that a microbenchmark is a sample of, each with the kernels to fit."""
    family, params = reading.case.family, reading.case.params
    if family == "compiled":
        return [("fused", kernels)]
    if family == "aten" and params["op"] in ("add", "copy", "cast", "fill"):
        # These do nothing but move their bytes, as the simplest of Inductor's kernels do.
        plain = [replace(each, kind="fused", shape=(*each.shape, 1)) for each in kernels]
        return [("aten", kernels), ("fused", plain)]
    if len(kernels) > 1 or ("groups" in params and family == "matmul"):
        return []
    if params.get("op") in ("transpose", "broadcast_add", "to_host", "flat_sort"):
        return []  # the counts do not tell these from their op's usual use
    names = classes(kernels[0])
    # A matmul of a layout that was not measured takes the rates of all that were.
    wider = names[1:] if "tf32 n" in names[0] else names[1:-1]
    return [(name, kernels) for name in (names[0], *wider)]


def _initial_guess(name: str, samples: Sequence[Sample], measured: Readings) -> Roofline:
    """Return the best rates that any of the samples reached."""
    tflops = max(sum(map(_work, each)) / time / 1e6 for each, time in samples)
    gb_per_s = max(sum(k.bytes_moved for k in each) / time / 1e3 for each, time in samples)
    if name == "fused":
        cached = {"cached row bytes": measured.l2_bytes / measured.sms / _BLOCKS_PER_SM}
        instructions = measured.sms * _INSTRUCTIONS_PER_CYCLE * _TYPICAL_MHZ / 1e6
        return Roofline(1.5, instructions, gb_per_s, 0.8, _FUSED | cached)
    return Roofline(3.0, tflops, gb_per_s, 0.5, _ATTENTION if "attention" in name else {})


def _work(kernel: CountedKernel) -> float:
    is_convolution = kernel.kind == "convolution"
    return estimate.operations(kernel, {}) if is_convolution else kernel.flops or kernel.shape[0]


def _fit_roofline(samples: Sequence[Sample], start: Roofline, max_gb_per_s: float) -> Roofline:
    """Fit by least squares on relative errors, with a loss that discounts outliers."""
    keys = [key for key in start.weights if _has_effect(samples, start, key)]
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
    if start.weights.keys() >= _FUSED.keys():  # tflops is the unit of these weights, so it stays
        lower[2], upper[2] = -1e-9, 1e-9
    upper[3] = min(8, math.log(max_gb_per_s / gb_per_s))
    x = np.array([start.overlap, *[0.0] * len(first)])
    solution = least_squares(errors, x, bounds=(lower, upper), loss="soft_l1", f_scale=0.1)
    return roofline(solution.x, digits=3)


def _time_us(kernels: Sequence[CountedKernel], rates: Roofline) -> float:
    return sum(estimate.roofline_us(each, rates) for each in kernels)


def _has_effect(samples: Sequence[Sample], rates: Roofline, key: str) -> bool:
    """Return whether doubling a weight would noticeably change the estimate of any sample."""
    doubled = replace(rates, weights=rates.weights | {key: 2 * rates.weights[key]})
    return any(
        abs(_time_us(each, doubled) / _time_us(each, rates) - 1) > _MIN_EFFECT
        for each, _ in samples
    )
