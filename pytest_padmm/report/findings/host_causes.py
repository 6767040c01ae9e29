"""Explain the part of a change in the step's time in which the GPU waits for the host."""

import collections
from collections.abc import Sequence

from ...cost.counts import Counts, Stall
from ...gate.compare.cost import CostJudgement
from ...gate.compare.kernel_pairs import new_stalls
from .cost_causes import Cause

_MOST_SKIPS = 3
_NOT_ASKED = "Inductor skips none, so look for a lost mode, option or capture"


def structural_causes(judged: CostJudgement) -> list[Cause]:
    """Name a loss of CUDA graphs or of a compile, either of which changes many kernels at once."""
    before, now = _launches(judged.before), _launches(judged.now)
    launched = now["compiled"] + now["eager"]
    causes = []
    if now["compiled"] + now["replayed"] < before["compiled"] + before["replayed"]:
        went_eager = [each for each in judged.pairs if each.now and "eager" in each.now.traits]
        if now["eager"] > before["eager"] and went_eager and "graph break" not in judged.new_stalls:
            lines = collections.Counter(each.either.source for each in went_eager)
            more = now["eager"] - before["eager"]
            why = f"code that was compiled now runs eagerly, in {more} kernels"
            return [Cause(why, stall=Stall(why, lines.most_common(1)[0][0]))]
    if now["replayed"] < before["replayed"] and launched > before["compiled"] + before["eager"]:
        extent = "cover less of the step" if now["replayed"] else "are off"
        why = f"CUDA graphs {extent}, so the host launches {launched} kernels one by one"
        skips = new_stalls(judged.before.cuda_graph_skips, judged.now.cuda_graph_skips)
        if skips or not now["replayed"] or not judged.new_stalls:
            details = list(map(_skip, skips[:_MOST_SKIPS]))
            causes.append(Cause(why, stall=Stall(why), details=details or [_NOT_ASKED]))
    return causes


def with_waiting(causes: Sequence[Cause], judged: CostJudgement) -> list[Cause]:
    """Give the GPU's added waiting to the first stall, or else to the causes of more launches."""
    waiting_us = judged.added_waiting_us
    stalls = [each for each in causes if each.stall]
    if stalls and waiting_us > 0:
        stalls[0].waiting_us = waiting_us
        return list(causes)
    if not judged.step:
        return list(causes)
    adding = [each for each in causes if each.added_launches * waiting_us > 0]
    launches = sum(each.added_launches for each in causes)
    if adding and launches * waiting_us > 0:
        for cause in adding:
            cause.waiting_us = (
                waiting_us * cause.added_launches / sum(each.added_launches for each in adding)
            )
        return list(causes)
    why = _why_waiting(judged) if waiting_us > 0 else "the GPU waits less for the host"
    return [*causes, Cause(why, waiting_us=waiting_us)]


def _why_waiting(judged: CostJudgement) -> str:
    before, now = (
        collections.Counter(each.kind for each in side.events)
        for side in (judged.before, judged.now)
    )
    sizes = [
        sum(each.number for each in side.events if each.kind == "host_op")
        for side in (judged.before, judged.now)
    ]
    if now["host_op"] > before["host_op"] or sizes[1] > sizes[0]:
        ops, megabytes = f"{before['host_op']} -> {now['host_op']}", [n / 1e6 for n in sizes]
        return "the host does more work on CPU tensors: {} ops, {:.1f} -> {:.1f} MB".format(
            ops, *megabytes
        )
    graphs = [each["graph"] + each["training_graph"] for each in (before, now)]
    if graphs[1] > graphs[0]:
        return f"the host calls {graphs[1]} compiled graphs, in place of {graphs[0]}"
    if before["stream"]:
        return "the streams overlap less"
    return "the GPU waits longer for the host"


def _launches(counts: Counts) -> collections.Counter[str]:
    """Count the kernels by what starts them: a replay, a compiled graph or eager code."""
    launches = collections.Counter[str]()
    for event in counts.events:
        if event.kind == "replayed":
            launches["replayed"] += 1
        elif event.kind == "launch":
            launches["eager" if "eager" in counts.kernels[event.number].traits else "compiled"] += 1
    return launches


def _skip(skip: Stall) -> str:
    return f"{skip.reason} ({skip.source})" if skip.source else skip.reason
