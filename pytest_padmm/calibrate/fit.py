"""Sort the microbenchmarks into the classes of kernels, and fit each class's rates."""

import collections
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from ..cost.aten_families import family_of
from ..cost.counts import CountedKernel
from ..cost.price.classes import ODD_LENGTH, classes
from ..cost.price.host import time_steps
from ..cost.price.rates import FORMAT, NEEDED_CLASSES, Rates, Roofline
from ..errors import UsageError
from .readings import CaseReading, Readings
from .roofline_fit import Sample, fit_class, has_effect

CountedReading = tuple[CaseReading, Sequence[CountedKernel]]
_PLAIN_OPS = ("add", "copy", "cast", "fill")
_FEWEST_SAMPLES = 3
_LEAST_CONCURRENCY = 1.1  # less is only the start of a kernel beside the end of the one before


def time_of(reading: CaseReading, kernels: slice = slice(None), cold_share: float = 0.5) -> float:
    """Mix the best cold and the best warm time, since a step finds some operands in L2.

    The best of the repeats is taken because noise only adds time.
    """
    states = (reading.cold_us, reading.warm_us)
    cold_us, warm_us = (min(sum(each[kernels]) for each in repeats) for repeats in states)
    return cold_share * cold_us + (1 - cold_share) * warm_us


def _cold_share(kernels: Sequence[CountedKernel]) -> float:
    """Return how much of its operands a step reads from memory: half, and all of a weight."""
    if len(kernels) != 1 or kernels[0].kind != "matmul" or kernels[0].layout[0] == "t":
        return 0.5
    batch, m, k, n = kernels[0].shape
    return 0.5 if batch > 1 else 0.5 + 0.5 * k * n / (m * k + k * n + m * n)


def samples_by_class(counted: Iterable[CountedReading]) -> dict[str, list[Sample]]:
    counted = list(counted)
    forward_us = {repr(each.case): time_of(each) for each, _ in counted if each.phase == "forward"}
    samples = collections.defaultdict[str, list[Sample]](list)
    for reading, kernels in counted:
        time_us = time_of(reading, cold_share=_cold_share(kernels))
        if reading.case.family == "flex attention" and reading.phase == "both":
            time_us -= forward_us[repr(reading.case)]
        for name, sample in _samples(reading, kernels, time_us):
            if sample.kernels and sample.time_us > 0:
                samples[name].append(sample)
    return dict(samples)


def fit(measured: Readings, samples: Mapping[str, Sequence[Sample]]) -> Rates:
    if missing := NEEDED_CLASSES - samples.keys():
        raise UsageError(f"no microbenchmark was measured for {', '.join(sorted(missing))}")
    rooflines: dict[str, Roofline] = {}
    assumed = list[str]()
    max_gb_per_s = math.inf  # until the class "aten", which sorts first, is fitted
    for name, own in sorted(samples.items()):
        if len(own) >= _FEWEST_SAMPLES:
            fitted = fit_class(name, own, measured.sms, measured.l2_bytes, max_gb_per_s)
            rooflines[name] = fitted
            assumed += (f"{name}: {k}" for k in fitted.weights if not has_effect(own, fitted, k))
        if name == "aten":
            max_gb_per_s = 1.1 * fitted.gb_per_s  # reading alone is faster than a copy
    if older := rooflines.get("matmul half rows aligned to 4 bytes"):
        # It is the same older kernel, with loads that are four times as wide.
        rooflines[ODD_LENGTH] = replace(older, tflops=2 * older.tflops)
        assumed.append(f"{ODD_LENGTH}: twice the rate of rows aligned to 4 bytes")
    fused_only = tuple(each for each in assumed if each.startswith(("fused", ODD_LENGTH)))
    return Rates(FORMAT, measured.gpu, True, rooflines, fused_only)


def with_launches(rates: Rates, counted: Iterable[CountedReading]) -> Rates:
    """Add how many kernels the ops of each class launch, and how many of them run at once."""
    found = collections.defaultdict[str, list[tuple[float, float]]](list)
    for reading, kernels in counted:
        for name, sample in _samples(reading, kernels, 0):
            if name != "fused" and reading.phase != "both":
                launches = reading.launches / time_steps(sample.kernels[0])
                found[name].append((launches, reading.concurrency))
    rooflines = dict(rates.rooflines)
    for name in found.keys() & rooflines.keys():
        launches, concurrency = (
            round(statistics.median(each), 2) for each in zip(*found[name], strict=True)
        )
        if launches > 1:
            rooflines[name] = replace(rooflines[name], launches=launches)
        if concurrency >= _LEAST_CONCURRENCY:
            rooflines[name] = replace(rooflines[name], concurrency=concurrency)
    return replace(rates, rooflines=rooflines)


def _samples(
    reading: CaseReading, kernels: Sequence[CountedKernel], time_us: float
) -> Iterator[tuple[str, Sample]]:
    """Yield the classes that a microbenchmark is a sample of, each with the kernels to fit."""
    family, params = reading.case.family, reading.case.params
    if family == "compiled":
        if len(kernels) != len(reading.cold_us[0]):
            yield "fused", Sample(kernels, time_us)
            return
        for at, kernel in enumerate(kernels):
            if kernel.kind == "fused":
                yield "fused", Sample([kernel], time_of(reading, slice(at, at + 1)))
        return
    if family == "aten" and params["op"] in _PLAIN_OPS:
        # These do nothing but move their bytes, as the simplest of Inductor's kernels do.
        yield "aten", Sample(kernels, time_us)
        plain = [replace(each, kind="fused", shape=(*each.shape, 1)) for each in kernels]
        yield "fused", Sample(plain, time_us)
    if family == "recurrent":  # beside which only its small states are filled
        kernels = [each for each in kernels if "recurrent" in str(family_of(each.op))]
    if len(kernels) != 1:
        return
    names = classes(kernels[0])
    # A matmul of a layout that was not measured takes the rates of all that were.
    wider = [name for name in names[1:] if "rows aligned" in name or name == "matmul tf32"]
    if "misaligned" in names[0] or kernels[0].kind != "matmul":
        wider = []
    for name in (names[0], *wider):
        yield name, Sample(kernels, time_us)
