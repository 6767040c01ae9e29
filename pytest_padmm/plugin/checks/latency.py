"""One check of a latency or of a ratio: record it, or compare it with its baseline."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pytest

from ...gate.compare import latency_text as words
from ...gate.compare import latency_verdicts, padding_text, ratio_verdicts
from ...gate.compare.latency import memory_findings
from ...gate.schema.baselines import Dims, Latency, StoredRatio
from ...harness.run import Run
from ...timing import paired
from ...timing.methods import Method
from ...timing.samples import Measurement
from ...timing.timer import Timer
from .baselines import BaselineChecks
from .padding import decision_of

_T = TypeVar("_T", Latency, StoredRatio)
_NO_OUTCOME = "inconclusive: none is stored for this outcome of an unstable decision"


class LatencyCheck:
    def __init__(
        self,
        checks: BaselineChecks,
        name: str | None,
        timer: Timer,
        method: Method,
        threshold: float,
    ) -> None:
        self._checks, self._timer, self._method, self._threshold = checks, timer, method, threshold
        self._name = checks.open_check("latency", name)
        self._last: Measurement

    def make(self, fn: Callable[..., Any], args: Sequence[Any], others: bool) -> Measurement:
        """With `others`, an update also stores the other outcomes of a run's decisions."""
        __tracebackhide__ = True
        checks, name = self._checks, self._name
        checks.note_inputs("latency", name, fn, args)
        stored = checks.stored("latency", name)
        every = stored.record if stored else ()
        if known := [each for each in every if each.method in self._method.names()]:
            self._compare(known, fn, args)
        elif checks.recording:
            runs = fn.other_outcomes() if others and isinstance(fn, Run) else ()
            unseen = [self._to_record(run, args) for run in runs]
            records = (self._to_record(fn, args), *unseen)
            checks.record("latency", name, records, self._last.remark)
        else:
            checks.observe("latency", name, (self._measure(fn, args, 1),))
            method = f"; the stored one has the method {every[0].method}" if every else ""
            checks.note_missing("latency", name, method)
        checks.keep_samples(name, self._last)
        return self._last

    def _measure(self, fn: Callable[..., Any], args: Sequence[Any], effort: int) -> Latency:
        self._last = self._timer.measure(functools.partial(fn, *args), self._method, effort)
        return latency_verdicts.record(self._last, _outcome([fn, *args]))

    def _to_record(self, fn: Callable[..., Any], args: Sequence[Any]) -> Latency:
        __tracebackhide__ = True
        return _undisturbed(latency_verdicts.steadiest(functools.partial(self._measure, fn, args)))

    def _compare(self, known: list[Latency], fn: Callable[..., Any], args: Sequence[Any]) -> None:
        checks, name, parts = self._checks, self._name, [fn, *args]
        before = latency_verdicts.comparable(known, _outcome(parts), _is_unstable(parts))
        if before is None:
            self._measure(fn, args, 1)
            checks.note("latency", name, "inconclusive", f"latency: {_NO_OUTCOME}")
            return

        measure = functools.partial(self._measure, fn, args)
        judged = latency_verdicts.confirmed(before, measure, self._threshold)
        text = words.verdict(judged)
        if not checks.has_padding_change:
            decisions = [decision_of(each) for run in _runs(parts) for each in run.matmuls]
            text += padding_text.outcome_changes(before.outcome, decisions)
        checks.note("latency", name, judged.verdict, text, self._last.remark)

        checks.observe("latency", name, (judged.now,), (before,))
        for finding in memory_findings(name, before, judged.now):
            checks.add(finding)


def check_ratio(
    checks: BaselineChecks,
    name: str,
    method: Method,
    measured: paired.Ratio,
    again: Callable[[], paired.Ratio],
    sides: Sequence[object],
) -> None:
    __tracebackhide__ = True
    outcome, remark = _outcome(sides), measured.candidate.remark
    now = ratio_verdicts.record(measured, outcome)

    def once_more() -> StoredRatio:
        return ratio_verdicts.record(again(), outcome)

    stored = checks.stored("ratio", name)
    if stored and stored.record.method not in method.names(paired=True):
        stored = None
    checks.observe("ratio", name, now)
    if stored is None and checks.recording:
        checks.record("ratio", name, _undisturbed(once_more() if now.disturbance else now), remark)
    elif stored is None:
        checks.note_missing("ratio", name)
    elif stored.record.outcome != outcome and _is_unstable(sides):
        checks.note("ratio", name, "inconclusive", f"ratio {name}: {_NO_OUTCOME}")
    else:
        judged = ratio_verdicts.confirmed(stored.record, now, once_more, measured.threshold)
        checks.observe("ratio", name, judged.now)
        checks.note("ratio", name, judged.verdict, words.ratio(name, judged), remark)


def _undisturbed(now: _T) -> _T:
    """Failing keeps what is stored, since a failed test records nothing."""
    __tracebackhide__ = True
    if now.disturbance:
        pytest.fail(f"nothing was recorded: {now.disturbance}", pytrace=False)
    return now


def _runs(parts: Iterable[object]) -> list[Run]:
    return [part for part in parts if isinstance(part, Run)]


def _outcome(parts: Iterable[object]) -> tuple[Dims, ...]:
    return tuple(matmul.padding for run in _runs(parts) for matmul in run.matmuls)


def _is_unstable(parts: Iterable[object]) -> bool:
    return any(matmul.unstable for run in _runs(parts) for matmul in run.matmuls)
