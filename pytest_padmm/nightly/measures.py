"""What is tracked of one report. To asv, lower is better in every measure."""

import hashlib
import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ..gate.compare import decisions, latency
from ..gate.schema.baselines import Buffer, Decision, Padding
from ..gate.schema.reports import Checked, Report
from ..gate.schema.results import TestResult
from .suite import Track, Tracks, Value

# Raise it with any change to what a measure means.
_REVISION = 1
_LONGEST_NAME = 70
_Reading = tuple[
    str, str, Value, str
]  # the measure, the check, its value, and what it was taken of


def tracks(report: Report) -> Tracks:
    found: Tracks = {}
    for test_id, test in report.tests.items():
        for measure, check, value, subject in _rows(test):
            title = test_id if check in ("", "1") else f"{test_id} {check}"
            version = _digest(f"{_REVISION} {subject}", 16)
            shown = re.sub(r"""[<>&"']""", "_", title)  # asv's pages take it for markup
            found.setdefault(measure, {})[_identifier(title)] = Track(shown, version, value)
    return found


def _rows(test: Checked) -> Iterator[_Reading]:
    if test.outcome == "skipped" and not (test.result or test.compile_s):
        return
    yield "failures", "", int(test.outcome == "failed" and not test.acceptable), ""
    inputs = str(sorted(test.result.inputs.items())) if test.result else ""
    if seconds := test.compile_s:
        yield "compile_time", "", _between(seconds / 1.5, seconds, 1.5 * seconds + 2), inputs
    if test.error is not None:
        yield "error", "", _between(test.error / 2, test.error, 2 * test.error), inputs
    if test.result:
        yield from _padding(test.result)
        yield from _latency(test.result)


def _padding(result: TestResult) -> Iterator[_Reading]:
    for check, now in result.observed.padding.items():
        changes = math.nan
        if before := result.stored.padding.get(check):
            changes = decisions.compare(before, now).changes
            now = now if changes else before  # an unstable decision counts as it was stored
        yield "changed_decisions", check, changes, ""
        inputs = result.inputs.get(f"padding {check}", "")
        for measure, count in _counts(now).items():
            yield measure, check, count, inputs


def _counts(padding: Padding) -> dict[str, int]:
    matmuls, buffers = padding.matmuls, padding.buffers
    return {
        "padded_products": sum(any(each.padding) for each in matmuls),
        "unpadded_products": sum(each.padding != each.misalignment for each in matmuls),
        "padded_buffers": len(buffers),
        "padding_bytes": sum(map(_matmul_bytes, matmuls)) + sum(map(_buffer_bytes, buffers)),
    }


def _latency(result: TestResult) -> Iterator[_Reading]:
    timed = [each for each in result.findings if each.kind in ("latency", "ratio", "memory")]
    if timed:
        slower = sum(each.is_regression for each in timed)
        judged = slower or all(each.status not in ("missing", "inconclusive") for each in timed)
        yield "slowdowns", "", slower if judged else math.nan, ""
    turned = _has_turned_decision(result)
    for samples in result.samples:
        check, inputs = samples.name, result.inputs.get(f"latency {samples.name}")
        if inputs is None:  # no baseline gates it
            continue
        now, before = (entry.latency.get(check) for entry in (result.observed, result.stored))
        time: Value = math.nan
        if now and not (turned or now[0].disturbance):
            gpu = latency.judge(before[0], now[0], 0).machine.known if before else 1.0
            time = [each / gpu / 1e6 for each in samples.samples_us]
        yield "latency", check, time, f"{samples.method} {inputs}"
        yield "peak_memory", check, math.nan if turned else samples.peak_bytes, inputs


def _has_turned_decision(result: TestResult) -> bool:
    """Whether noise alone sent a decision the other way, so that another code was timed."""
    return any(
        pair.before and pair.before.padding != pair.either.padding
        for check, before in result.stored.padding.items()
        for pair in decisions.compare(before, result.observed.padding[check]).unstable
    )


def _between(low: float, reading: float, high: float) -> Value:
    """One noisy reading with its tolerance, as samples whose median and interval asv keeps."""
    return [low] * 5 + [reading] + [high] * 5


def _matmul_bytes(matmul: Decision) -> int:
    def elements(m: int, k: int, n: int) -> int:
        return m * k + k * n + m * n

    padded = (size + extra for size, extra in zip(matmul.shape, matmul.padding, strict=True))
    added = elements(*padded) - elements(*matmul.shape)
    return added * (matmul.batch or 1) * _itemsize(matmul.dtype)


def _buffer_bytes(buffer: Buffer) -> int:
    dims = zip(buffer.size, buffer.stride, buffer.unpadded_stride, strict=True)
    return sum((size - 1) * (now - was) for size, now, was in dims) * _itemsize(buffer.dtype)


def _itemsize(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def _identifier(title: str) -> str:
    """A name that asv can use for a class and a file, and that no other title has."""
    module, _, test = title.partition("::")
    words = f"{PurePosixPath(module).stem.removeprefix('test_')} {test.removeprefix('test_')}"
    readable = "_".join(re.findall("[A-Za-z0-9]+", words))[:_LONGEST_NAME]
    return f"{readable or 'test'}_{_digest(title, 6)}"


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
