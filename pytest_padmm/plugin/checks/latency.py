"""One check of a latency or of a ratio: record it, or compare it with its baseline."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pytest

from ...gate.compare import latency_verdicts, ratio_verdicts
from ...gate.schema.baselines import Dims, Latency, StoredRatio
from ...report.findings import latency_text as words
from ...report.findings import padding_text
from ...run.run import Run
from ...timing import paired
from ...timing.methods import Method
from ...timing.samples import Measurement
from ...timing.timer import Timer
from .baselines import BaselineChecks
from .padding import decision_of, tracked

_T = TypeVar("_T", Latency, StoredRatio)


class LatencyCheck:
    def __init__(
        self,
        checks: BaselineChecks,
        name: str | None,
        timer: Timer,
        method: Method,
        threshold: float,
    ) -> None:
        self._checks, self._replays = checks, checks.replays
        self._timer, self._method, self._threshold = timer, method, threshold
        self._name = checks.open_check("latency", name)
        self._last: Measurement

    def make(self, fn: Callable[..., Any], args: Sequence[Any]) -> Measurement:
        __tracebackhide__ = True
        checks, name = self._checks, self._name
        checks.note_inputs("latency", name, fn, args)
        stored = checks.stored("latency", name)
        before = stored.record[0] if stored else None
        comparable = before and before.method in self._method.names()
        if before and comparable:
            self._replays.like_outcome(_runs([fn, *args]), before.outcome, checks.expected, name)
        # A new latency too is of the decisions that the test's other baselines have.
        with self._replays.in_place():
            measure = functools.partial(self._measure, fn, args)
            if before and comparable:
                self._compare(before, measure, _runs([fn, *args]))
            elif checks.recording:
                record = _undisturbed(latency_verdicts.steadiest(measure))
                checks.record("latency", name, (record,), self._last.remark)
            else:
                checks.observe("latency", name, (measure(1),))
                method = f"; the stored one has the method {before.method}" if before else ""
                checks.note_missing("latency", name, method)
        checks.keep_samples(name, self._last)
        return self._last

    def _measure(self, fn: Callable[..., Any], args: Sequence[Any], effort: int) -> Latency:
        self._last = self._timer.measure(functools.partial(fn, *args), self._method, effort)
        return latency_verdicts.record(self._last, _outcome([fn, *args]))

    def _compare(self, before: Latency, measure: Callable[[int], Latency], runs: list[Run]) -> None:
        checks, name = self._checks, self._name
        judged = latency_verdicts.confirmed(before, measure, self._threshold)
        text = words.verdict(judged)
        if not checks.has_padding_change:
            decisions = [decision_of(each) for run in runs for each in tracked(run)]
            text += padding_text.outcome_changes(before.outcome, decisions)
        checks.note("latency", name, judged.verdict, text, self._last.remark)

        checks.observe("latency", name, (judged.now,), (before,))
        for finding in words.memory_findings(name, before, judged.now):
            checks.add(finding)


def check_ratio(
    checks: BaselineChecks,
    name: str,
    method: Method,
    compare: Callable[[], paired.Ratio],
    sides: Sequence[object],
) -> paired.Ratio:
    __tracebackhide__ = True
    stored = checks.stored("ratio", name)
    if stored and stored.record.method not in method.names(paired=True):
        stored = None
    if stored:
        checks.replays.like_outcome(_runs(sides), stored.record.outcome, checks.expected, name)

    def again() -> StoredRatio:
        return ratio_verdicts.record(compare(), _outcome(sides))

    with checks.replays.in_place():
        measured = compare()
        now, remark = ratio_verdicts.record(measured, _outcome(sides)), measured.candidate.remark
        checks.observe("ratio", name, now)
        if stored:
            judged = ratio_verdicts.confirmed(stored.record, now, again, measured.threshold)
            checks.observe("ratio", name, judged.now)
            checks.note("ratio", name, judged.verdict, words.ratio(name, judged), remark)
        elif checks.recording:
            checks.record("ratio", name, _undisturbed(again() if now.disturbance else now), remark)
        else:
            checks.note_missing("ratio", name)
    return measured


def _undisturbed(now: _T) -> _T:
    """Failing keeps what is stored, since a failed test records nothing."""
    __tracebackhide__ = True
    if now.disturbance:
        pytest.fail(f"nothing was recorded: {now.disturbance}", pytrace=False)
    return now


def _runs(parts: Iterable[object]) -> list[Run]:
    return [part for part in parts if isinstance(part, Run)]


def _outcome(parts: Iterable[object]) -> tuple[Dims, ...]:
    return tuple(matmul.padding for run in _runs(parts) for matmul in tracked(run))
