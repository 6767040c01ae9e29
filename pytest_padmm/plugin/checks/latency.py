"""Record a latency or a ratio of two, or compare it with its baseline."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pytest

from ...gate.compare import latency_verdicts, ratio_verdicts
from ...gate.schema.baselines import Dims, Latency, StoredRatio
from ...gate.schema.results import Finding
from ...report.findings import latency_text, padding_text
from ...run.run import Run
from ...timing import paired
from ...timing.methods import Method
from ...timing.samples import Measurement
from ...timing.timer import Timer
from .baselines import BaselineChecks
from .padding import decision_of, tracked_matmuls

_T = TypeVar("_T", Latency, StoredRatio)
_FLIPPED = "noise flipped a decision at the base, so it timed different code"


def check_latency(
    checks: BaselineChecks,
    name: str,
    timer: Timer,
    method: Method,
    threshold: float,
    fn: Callable[..., Any],
    args: Sequence[Any],
) -> Measurement:
    """Time `fn(*args)` as often as a verdict needs, and return the last measurement."""
    __tracebackhide__ = True
    runs = _runs([fn, *args])
    measured: list[Measurement] = []

    def measure(effort: int) -> Latency:
        measured.append(timer.measure(functools.partial(fn, *args), method, effort))
        return latency_verdicts.record(measured[-1], _outcome(runs))

    checks.note_inputs("latency", name, fn, args)
    found = checks.references("latency", name)
    references = [each for each in found if each.record[0].method in method.names()]
    for first in references[:1]:
        outcome = first.record[0].outcome
        checks.add(checks.replays.match_outcome(runs, outcome, checks.entry(first), name), first)
    # A new latency is measured on the replays too, so that it fits the test's other baselines.
    with checks.replays.substituted():
        for reference in references:
            before = reference.record[0]
            if reference is not references[0] and checks.has_flip_since_base:
                checks.add([Finding("latency", name, "inconclusive", _FLIPPED)], reference)
                continue
            judged = latency_verdicts.judge_with_retries(before, measure, threshold)
            text = latency_text.verdict(judged)
            if not checks.has_padding_change:
                decisions = [decision_of(each) for run in runs for each in tracked_matmuls(run)]
                text += padding_text.outcome_changes(before.outcome, decisions)
            finding = Finding("latency", name, judged.verdict, text, measured[-1].remark)
            checks.add(
                [finding, *latency_text.memory_findings(name, before, judged.now)], reference
            )
            checks.observe("latency", name, (judged.now,))
        if checks.should_record(references):
            record = _require_undisturbed(latency_verdicts.measure_for_baseline(measure))
            checks.record("latency", name, (record,), measured[-1].remark)
        elif not references:
            checks.observe("latency", name, (measure(1),))
            detail = f"; the stored one has the method {found[0].record[0].method}" if found else ""
            checks.note_missing("latency", name, detail)
    checks.keep_samples(name, measured[-1])
    return measured[-1]


def check_ratio(
    checks: BaselineChecks,
    name: str,
    method: Method,
    compare: Callable[[], paired.Ratio],
    sides: Sequence[object],
) -> paired.Ratio:
    __tracebackhide__ = True
    runs = _runs(sides)
    found = checks.references("ratio", name)
    references = [each for each in found if each.record.method in method.names(paired=True)]
    for first in references[:1]:
        outcome = first.record.outcome
        checks.add(checks.replays.match_outcome(runs, outcome, checks.entry(first), name), first)

    def again() -> StoredRatio:
        return ratio_verdicts.record(compare(), _outcome(runs))

    with checks.replays.substituted():
        measured = compare()
        now, remark = ratio_verdicts.record(measured, _outcome(runs)), measured.candidate.remark
        checks.observe("ratio", name, now)
        for reference in references:
            if reference is not references[0] and checks.has_flip_since_base:
                checks.add([Finding("ratio", name, "inconclusive", _FLIPPED)], reference)
                continue
            before, threshold = reference.record, measured.threshold
            judged = ratio_verdicts.judge_with_retries(before, now, again, threshold)
            checks.observe("ratio", name, judged.now)
            text = latency_text.ratio(name, judged)
            checks.add([Finding("ratio", name, judged.verdict, text, remark)], reference)
        if checks.should_record(references):
            record = _require_undisturbed(again() if now.disturbance else now)
            checks.record("ratio", name, record, remark)
        elif not references:
            checks.note_missing("ratio", name)
    return measured


def _require_undisturbed(now: _T) -> _T:
    """Fail on a disturbed measurement. A failed test records nothing, so the baseline stays."""
    __tracebackhide__ = True
    if now.disturbance:
        pytest.fail(f"nothing was recorded: {now.disturbance}", pytrace=False)
    return now


def _runs(parts: Iterable[object]) -> list[Run]:
    return [part for part in parts if isinstance(part, Run)]


def _outcome(runs: list[Run]) -> tuple[Dims, ...]:
    return tuple(matmul.padding for run in runs for matmul in tracked_matmuls(run))
