"""Name the collectives that changed, and the overlap that was lost."""

import collections

from ...cost.counts import ASYNC, CountedKernel, Stall
from ...cost.price.memory_text import size_text
from ...gate.compare.communication import Communication
from ...gate.compare.kernel_pairs import KernelPair
from .cost_causes import Cause

_LEAST_SHARE = 0.02  # of the communication


def communication_causes(changed: Communication) -> list[Cause]:
    """Give each cause the exposed time that it adds, which is what the step gets longer by."""
    by_why = collections.defaultdict[str, list[tuple[KernelPair, float]]](list)
    for pair, exposed_us in zip(changed.pairs, changed.pairs_exposed_us, strict=True):
        by_why[_why(pair)].append((pair, exposed_us))
    causes = [_cause(why, pairs) for why, pairs in by_why.items()]
    least_us = _LEAST_SHARE * max(changed.total_us)
    for op, (added_us, kernel) in changed.unchanged.items():
        if added_us > least_us:
            why = f"overlap was lost: kernels hide less of {op}"
            stall = Stall(why, kernel.source, kernel.module)
            causes.append(Cause(why, stall=stall, waiting_us=added_us, details=[_describe(kernel)]))
        elif added_us < -least_us:
            causes.append(Cause(f"kernels hide more of {op}", waiting_us=added_us))
    return causes


def _cause(why: str, pairs: list[tuple[KernelPair, float]]) -> Cause:
    (lead, _), calls = pairs[0], sum(pair.either.calls for pair, _ in pairs)
    added_ms, exposed_us = (
        sum(pair.added_us for pair, _ in pairs) / 1000,
        sum(us for _, us in pairs),
    )
    example = " -> ".join(_describe(each) for each in (lead.before, lead.now) if each)
    times = f"{added_ms:+.2f} ms of communication, and {exposed_us / 1000:+.2f} ms exposed"
    stall = Stall(why, lead.either.source, lead.either.module, calls)
    return Cause(why, stall=stall, waiting_us=exposed_us, details=[example, times])


def _why(pair: KernelPair) -> str:
    before, now, op = pair.before, pair.now, pair.either.op
    if not now:
        return f"fewer calls of {op}"
    if not before:
        return f"more calls of {op}" if pair.is_known else f"a new {op}"
    if before.op != op:
        return f"a new {op}, in place of {before.op}"
    if before.dtype != now.dtype:
        return f"{op} is in {now.dtype}, and was in {before.dtype}"
    if now.shape[2] > before.shape[2] == 1:
        return f"{op} now crosses nodes"
    if now.bytes_moved != before.bytes_moved:
        return f"a {'larger' if now.bytes_moved > before.bytes_moved else 'smaller'} {op}"
    if ASYNC in before.traits and ASYNC not in now.traits:
        return f"{op} is no longer asynchronous"
    return f"{op} runs over another group" if before.shape != now.shape else f"{op} has moved"


def _describe(kernel: CountedKernel) -> str:
    _, gpus, nodes, _ = kernel.shape
    place = f"{gpus} GPUs in {nodes} nodes" if nodes > 1 else f"{gpus} GPUs"
    phase = " (backward)" if kernel.phase == "backward" else ""
    return f"{kernel.op} of {size_text(kernel.bytes_moved)} over {place}{phase}"
