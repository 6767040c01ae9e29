"""Turn a report into the values that asv tracks. Lower is better in every measure."""

import hashlib
import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ..gate.compare.kind import Reading
from ..gate.compare.kinds import KINDS, is_timed
from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import TestResult
from .suite import Track, Tracks
from .titles import titles

# Increase this when a measure's meaning changes. asv then starts new histories.
_REVISION = 1
_LONGEST_NAME = 70
_UNDECIDED = ("missing", "new", "lost", "inconclusive")
UNITS = {
    "compile_time": "seconds",
    "error": "relative error",
    "failures": "failures",
    "slowdowns": "checks",
    **{measure: unit for kind in KINDS for measure, unit in kind.units.items()},
}


def tracks(report: Report) -> Tracks:
    found: Tracks = {measure: {} for measure in UNITS}
    readings = []
    for test_id, test in report.tests.items():
        for reading in _readings(test):
            check = "" if reading.check == "1" else reading.check
            readings.append(((test_id, check), reading))
    shown = titles({key for key, _ in readings})
    for key, (measure, _, value, subject) in readings:
        title, version = f"{shown[key]}: {measure}", _digest(f"{_REVISION} {subject}", 16)
        name = _identifier(" ".join(filter(None, key)))
        found[measure][name] = Track(title, version, value, UNITS[measure])
    return found


def _readings(test: TestRecord) -> Iterator[Reading]:
    if test.outcome == "skipped" and not (test.result or test.compile_s):
        return
    yield Reading("failures", "", int(test.outcome == "failed" and not test.acceptable), "")
    inputs = str(sorted(test.result.inputs.items())) if test.result else ""
    if seconds := test.compile_s:
        yield Reading("compile_time", "", seconds, inputs)
    if test.error is not None:
        yield Reading("error", "", test.error, inputs)
    if test.result:
        yield from _slowdowns(test.result)
        for kind in KINDS:
            yield from kind.readings(test.result)


def _slowdowns(result: TestResult) -> Iterator[Reading]:
    timed = [each for each in result.findings if is_timed(each.kind)]
    if timed:
        slower = [each for each in timed if each.is_regression]
        undecided = any(each.status in _UNDECIDED for each in timed)
        yield Reading("slowdowns", "", math.nan if undecided and not slower else len(slower))


def _identifier(title: str) -> str:
    """Return a unique name that asv can use for a class and a file."""
    module, _, test = title.partition("::")
    words = f"{PurePosixPath(module).stem.removeprefix('test_')} {test.removeprefix('test_')}"
    readable = "_".join(re.findall("[A-Za-z0-9]+", words))[:_LONGEST_NAME]
    return f"{readable or 'test'}_{_digest(title, 6)}"


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
