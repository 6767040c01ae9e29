"""What is tracked of one report. To asv, lower is better in every measure."""

import hashlib
import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ..gate.compare.kind import Reading
from ..gate.compare.kinds import KINDS, is_timed
from ..gate.schema.reports import Checked, Report
from ..gate.schema.results import TestResult
from .suite import Track, Tracks
from .titles import titles

# Raise it with any change to what a measure means.
_REVISION = 1
_LONGEST_NAME = 70
UNITS = {
    "compile_time": "seconds",
    "error": "relative error",
    "failures": "failures",
    "slowdowns": "checks",
    **{measure: unit for kind in KINDS for measure, unit in kind.units.items()},
}


def tracks(report: Report) -> Tracks:
    found: Tracks = {measure: {} for measure in UNITS}
    rows = [
        ((test_id, "" if row.check == "1" else row.check), row)
        for test_id, test in report.tests.items()
        for row in _rows(test)
    ]
    shown = titles({tracked for tracked, _ in rows})
    for tracked, (measure, _, value, subject) in rows:
        title, version = f"{shown[tracked]}: {measure}", _digest(f"{_REVISION} {subject}", 16)
        name = _identifier(" ".join(filter(None, tracked)))
        found[measure][name] = Track(title, version, value, UNITS[measure])
    return found


def _rows(test: Checked) -> Iterator[Reading]:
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
        slower = sum(each.is_regression for each in timed)
        judged = slower or all(
            each.status not in ("missing", "lost", "inconclusive") for each in timed
        )
        yield Reading("slowdowns", "", slower if judged else math.nan)


def _identifier(title: str) -> str:
    """A name that asv can use for a class and a file, and that no other title has."""
    module, _, test = title.partition("::")
    words = f"{PurePosixPath(module).stem.removeprefix('test_')} {test.removeprefix('test_')}"
    readable = "_".join(re.findall("[A-Za-z0-9]+", words))[:_LONGEST_NAME]
    return f"{readable or 'test'}_{_digest(title, 6)}"


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
