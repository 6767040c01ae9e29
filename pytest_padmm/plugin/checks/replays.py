"""Replay a run after a timed padding decision flips: recompile it with the baseline's timings.

A decision that goes the other way changes the buffers after it, the latency and the peak memory.
So those are judged on the replay, and the flip is reported once, with what it costs.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ...compile import gpu_timer
from ...errors import TimingError
from ...gate.compare import decisions, flips
from ...gate.compare.pairing import Pair
from ...gate.schema.baselines import Decision, Dims, Entry, Padding
from ...gate.schema.results import Finding, Status
from ...matmuls.records import Matmul
from ...report.findings import padding_text
from ...rules.matmul_ops import TRACKED_OPS
from ...run import variants
from ...run.run import Run
from ...run.step_run import StepRun
from ...timing.paired import Ratio
from .padding import decision_of, tracked_matmuls

_JUDGED = "all else is judged on a compile with the baseline's decisions"


class Replays:
    """The replays of one test's runs."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._judged: dict[Run, Run] = {}  # each flipped run's replay, or itself if it has none

    def run_to_judge(self, run: Run) -> Run:
        """Return the run's replay, or the run itself if it has none."""
        return self._judged.get(run, run)

    def match_padding(self, run: Run, before: Padding, name: str) -> list[Finding]:
        """Replay a run whose decisions have flipped since `before`. Return the flip's finding.

        A flip that fails the check gets no replay. Each run's flip is returned only once.
        A step that made its own compiles cannot be replayed.
        """
        if run in self._judged or isinstance(run, StepRun):
            return []
        now = Padding(tuple(map(decision_of, run.matmuls)), (), every_kind=True)
        pairs = decisions.matmul_pairs(before, now)
        flipped = [pair for pair in pairs if flips.is_flip(pair.before, pair.now)]
        if not flipped:
            return []
        stored = {id(pair.now): pair.before for pair in flipped if pair.before}
        wanted = [stored.get(id(each), each) for each in now.matmuls]
        replay = variants.with_timings(run, [each.timings_ms for each in wanted])
        expected = [(a.shape, b.padding) for a, b in zip(now.matmuls, wanted, strict=True)]
        # A replay can decide otherwise, as when later calls have recompiled the run.
        is_faithful = _paddings(replay.matmuls) == expected
        finding = self._judge_flip(run, replay, flipped, name) if is_faithful else None
        if finding and finding.status != "changed":
            self._judged[run] = replay
        else:
            self._judged[run] = run
            replay.close()
        return [finding] if finding else []

    def match_outcome(
        self, runs: Sequence[Run], outcome: tuple[Dims, ...], entry: Entry, name: str
    ) -> Iterator[Finding]:
        """Apply `match_padding` for a latency or ratio, which stores only each matmul's padding."""
        if len(outcome) != sum(len(tracked_matmuls(run)) for run in runs):
            return
        paddings = iter(outcome)
        for run in runs:
            now = map(decision_of, tracked_matmuls(run))
            before = [_with_padding(each, next(paddings)) for each in now]
            yield from self.match_padding(run, _padding_baseline(before, entry), name)

    def _judge_flip(
        self, run: Run, replay: Run, flipped: list[Pair[Decision]], name: str
    ) -> Finding | None:
        # Matmuls that shared their timings get the same verdict.
        explained = {
            pair.either.timings_ms
            for pair in flipped
            if pair.before and flips.is_noise(pair.before, pair.either)
        }
        noise = all(pair.either.timings_ms in explained for pair in flipped)
        cost = self._measure_cost(run, replay)
        text = f"the flip's cost: {cost}" if cost else "its cost was not measured"
        status: Status = "flipped"
        if noise:
            text += f"; noise explains it, so {_JUDGED}"
        elif cost is None:
            return None  # the padding check reports it as changed
        elif cost.verdict == "slower":
            status = "changed"
        elif cost.verdict == "inconclusive":
            status, text = "inconclusive", f"{text}; {_JUDGED}"
        else:
            text += f"; {_JUDGED}, until the baseline is updated"
        return Finding("flip", name, status, padding_text.flip(flipped, noise, text))

    def _measure_cost(self, run: Run, replay: Run) -> Ratio | None:
        if not run.target.is_real_gpu:
            return None
        timer = gpu_timer.timer(run.target.device, run.lock)
        with contextlib.suppress(TimingError), variants.restoring_inputs(run, run.call):
            return timer.compare(replay, run, threshold=self._threshold)
        return None

    @contextlib.contextmanager
    def substituted(self) -> Iterator[None]:
        """Make each run call its replay, even from a function that has captured the run."""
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


def _paddings(matmuls: Iterable[Decision | Matmul]) -> list[tuple[Dims, Dims]]:
    return [(each.shape, each.padding) for each in matmuls]


def _padding_baseline(matmuls: list[Decision], entry: Entry) -> Padding:
    """Return the test's baseline with these paddings, which has real timings, or make one up."""
    for padding in entry.padding.values():
        if _paddings(matmuls) == _paddings(decisions.tracked_matmuls(padding)):
            return padding
    return Padding(tuple(matmuls), (), only_ops=TRACKED_OPS)


def _with_padding(now: Decision, padding: Dims) -> Decision:
    """Change a decision's timings just enough to give this padding."""
    if now.timings_ms is None or now.padding == padding:
        return replace(now, padding=padding)
    plain = now.timings_ms[0]
    padded = plain / now.multiplier * (0.99 if any(padding) else 1.01)
    return replace(now, padding=padding, timings_ms=(plain, padded))
