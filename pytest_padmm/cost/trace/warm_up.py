"""Decide when a step is warm: two calls in a row run the same, and the second compiles nothing."""

import itertools
import math

from msgspec.structs import replace

from ..counts import CountedKernel, CountedStep, Counts, Stall
from ..order import RUNS_KERNEL
from .dynamo_events import DynamoStalls
from .totals import CallTotals

MOST_CALLS = 8
_SIZE_TOLERANCE = 0.01  # of all bytes and FLOPs, since a decode loop appends to its list of tokens
_RECURRENT = "cuDNN's recurrent kernels are not modelled, so such a layer's cost is a guess"


class WarmUp:
    """The calls of one step so far."""

    def __init__(self) -> None:
        self.calls: list[CallTotals] = []
        self._change: Stall | None = None  # between the last two calls

    def add(self, call: CallTotals, has_compiled: bool) -> None:
        if has_compiled:
            self._change = Stall("it is still being compiled")
        elif self.calls:
            self._change = _change(self.calls[-1].counts, call.counts)
        self.calls.append(call)

    @property
    def is_warm(self) -> bool:
        return len(self.calls) > 1 and self._change is None

    @property
    def is_done(self) -> bool:
        return self.is_warm or len(self.calls) >= MOST_CALLS

    def counted(
        self, stalls: DynamoStalls, first_stalls: DynamoStalls, is_recurrent: bool
    ) -> CountedStep:
        """Return the last call's counts, with the highest peak of all the calls."""
        first, last = self.calls[0], self.calls[-1]
        fullest = max((call.counts for call in self.calls[::-1]), key=lambda each: each.peak_bytes)
        peak = {"peak": fullest.peak, "peak_by_use": fullest.peak_by_use}
        never_warm = (self._change,) if self._change else ()
        counts = replace(last.counts, never_warm=never_warm, **peak, **stalls._asdict())
        caveats = [*last.caveats, _RECURRENT] if is_recurrent else [*last.caveats]
        return CountedStep(counts, replace(first.counts, **first_stalls._asdict()), tuple(caveats))


def _change(before: Counts, now: Counts) -> Stall | None:
    """Describe the first difference between what two calls gave the GPU to do."""
    kernels = iter(now.kernels)
    where: CountedKernel | Stall = Stall("")
    for was, step in itertools.zip_longest(_outline(before), _outline(now)):
        if step and step[0] in RUNS_KERNEL:
            where = next(kernels)
        if was != step:
            return Stall("each call runs other kernels than the last", where.source, where.module)
    for measure in ("bytes_moved", "flops"):
        totals = (sum(getattr(each, measure) for each in side.kernels) for side in (before, now))
        if not math.isclose(*totals, rel_tol=_SIZE_TOLERANCE):
            pairs = zip(before.kernels, now.kernels, strict=True)
            kernel = next(new for old, new in pairs if old.work != new.work)
            return Stall("its sizes change at each call", kernel.source, kernel.module)
    return None


def _outline(counts: Counts) -> list[tuple[str, str]]:
    """List the kernels and the syncs, without the CPU's work: a data loader's comes in bursts."""
    outline = []
    for event in counts.events:
        if event.kind in RUNS_KERNEL:
            outline.append((event.kind, counts.kernels[event.number].op))
        elif event.kind.startswith("sync"):
            outline.append((event.kind, ""))
    return outline
