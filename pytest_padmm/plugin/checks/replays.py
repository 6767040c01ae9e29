"""Compare like with like after a flip: compile the run again with its baseline's timings.

A timed decision that goes the other way changes the buffers after it, the latency and the peak
memory. So those are judged on the replay, and the flip is reported once, with what it costs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ...compile import gpu_timer
from ...errors import TimingError
from ...gate.compare import decisions, flips
from ...gate.compare.pairing import Pair
from ...gate.schema.baselines import Decision, Dims, Entry, Padding
from ...gate.schema.results import Finding, Status
from ...report.findings import padding_text
from ...rules.matmul_ops import TRACKED_OPS
from ...run import variants
from ...run.run import Run
from ...timing.paired import Ratio
from .padding import decision_of, tracked

_JUDGED = "all else is judged on a compile with the baseline's decisions"


class Replays:
    """Those of one test."""

    def __init__(self, threshold: float, report: Callable[[Finding], None]) -> None:
        self._threshold, self._report = threshold, report
        self._judged: dict[Run, Run] = {}  # each run's replay, or itself if a flip failed it

    def like(self, run: Run, before: Padding, name: str) -> Run:
        """The run to judge against `before`."""
        if run in self._judged:
            return self._judged[run]
        now = Padding(tuple(map(decision_of, run.matmuls)), (), every_kind=True)
        pairs = list(decisions.matmul_pairs(before, now))
        flipped = [pair for pair in pairs if flips.is_flip(pair.before, pair.now)]
        if not flipped:
            return run
        stored = {id(pair.now): pair.before.timings_ms for pair in flipped if pair.before}
        timings = [stored.get(id(each), each.timings_ms) for each in now.matmuls]
        replay = variants.with_timings(run, timings)
        wanted = {id(pair.now): pair.before.padding for pair in flipped if pair.before}
        if [(each.shape, each.padding) for each in replay.matmuls] != [
            (each.shape, wanted.get(id(each), each.padding)) for each in now.matmuls
        ]:  # such as a run that later calls have recompiled
            replay.close()
        elif self._is_harmless(run, replay, flipped, name):
            return self._judged.setdefault(run, replay)
        else:
            replay.close()
        return self._judged.setdefault(run, run)

    def like_outcome(
        self, runs: Sequence[Run], outcome: tuple[Dims, ...], entry: Entry, name: str
    ) -> None:
        """For a latency or a ratio, which stores no more than each matmul's padding."""
        if len(outcome) != sum(len(tracked(run)) for run in runs):
            return
        paddings = iter(outcome)
        for run in runs:
            then = [_with_padding(decision_of(each), next(paddings)) for each in tracked(run)]
            self.like(
                run,
                _stored_with(then, entry) or Padding(tuple(then), (), only_ops=TRACKED_OPS),
                name,
            )

    def _is_harmless(self, run: Run, replay: Run, flipped: list[Pair[Decision]], name: str) -> bool:
        # Matmuls that shared their timings stand or fall together.
        explained = {
            pair.either.timings_ms
            for pair in flipped
            if pair.before and flips.is_noise(pair.before, pair.either)
        }
        noise = all(pair.either.timings_ms in explained for pair in flipped)
        cost = self._cost(run, replay)
        words = f"the flip's cost: {cost}" if cost else "its cost was not measured"
        status: Status = "flipped"
        if noise:
            words += f"; noise explains it, so {_JUDGED}"
        elif cost is None:
            return False  # the padding check reports it as changed
        elif cost.verdict == "slower":
            status = "changed"
        elif cost.verdict == "inconclusive":
            status, words = "inconclusive", f"{words}; {_JUDGED}"
        else:
            words += f"; {_JUDGED}, until the baseline is updated"
        self._report(Finding("flip", name, status, padding_text.flip(flipped, noise, words)))
        return status != "changed"

    def _cost(self, run: Run, replay: Run) -> Ratio | None:
        if not run.target.is_real_gpu:
            return None
        timer = gpu_timer.timer(run.target.device, run.lock)
        with contextlib.suppress(TimingError), variants.no_trace(run, run.call):
            return timer.compare(replay, run, threshold=self._threshold)
        return None

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Calling a run calls its replay, also from a function that has captured the run."""
        own = {run: run.compiler for run in self._judged}
        for run, replay in self._judged.items():
            run.compiler = replay.compiler
        try:
            yield
        finally:
            for run, compiler in own.items():
                run.compiler = compiler

    def close(self) -> None:
        while self._judged:
            run, replay = self._judged.popitem()
            if replay is not run:
                replay.close()


def _stored_with(outcome: list[Decision], entry: Entry) -> Padding | None:
    """The test's padding baseline of the same compile, which has its real timings."""
    wanted = [(each.shape, each.padding) for each in outcome]
    for padding in entry.padding.values():
        if wanted == [(each.shape, each.padding) for each in decisions.tracked_matmuls(padding)]:
            return padding
    return None


def _with_padding(now: Decision, padding: Dims) -> Decision:
    """The decision with the smallest change to its timings that gives this padding."""
    if now.timings_ms is None or now.padding == padding:
        return replace(now, padding=padding)
    plain = now.timings_ms[0]
    padded = plain / now.multiplier * (0.99 if any(padding) else 1.01)
    return replace(now, padding=padding, timings_ms=(plain, padded))
