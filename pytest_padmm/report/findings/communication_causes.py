"""Name the collectives that changed, and the overlap that was lost."""

import collections

from ...cost.counts import ASYNC, CountedKernel, Stall
from ...cost.price.memory_text import size_text
from ...gate.compare.communication import Communication
from ...gate.compare.kernel_pairs import KernelPair
from .cost_causes import Cause

_LEAST_SHARE = 0.02  # of the communication


def communication_causes(changed: Communication) -> list[Cause]:
    """Blame added exposed time on the collectives that changed, and the rest on lost overlap."""
    least_us = _LEAST_SHARE * max(changed.total_us)
    by_why = collections.defaultdict[str, list[KernelPair]](list)
    for pair in changed.pairs:
        by_why[_why(pair)].append(pair)
    added_us = changed.total_us[1] - changed.total_us[0]
    share = min(max(changed.added_exposed_us / added_us, 0), 1) if added_us else 0
    causes = [_cause(why, pairs, share) for why, pairs in by_why.items()]
    rest_us = changed.added_exposed_us - share * added_us
    if rest_us > least_us and (kernel := changed.most_exposed):
        why = f"overlap was lost: kernels hide less of {kernel.op}"
        stall = Stall(why, kernel.source, kernel.module)
        causes.append(Cause(why, stall=stall, waiting_us=rest_us, details=[_describe(kernel)]))
    elif rest_us < -least_us:
        causes.append(Cause("kernels hide more of the communication", waiting_us=rest_us))
    return causes


def _cause(why: str, pairs: list[KernelPair], exposed_share: float) -> Cause:
    lead, calls = pairs[0], sum(each.either.calls for each in pairs)
    added_us = sum(each.added_us for each in pairs)
    example = " -> ".join(_describe(each) for each in (lead.before, lead.now) if each)
    time = f"{added_us / 1000:+.3g} ms of communication, {1 - exposed_share:.0%} of it hidden"
    stall = Stall(why, lead.either.source, lead.either.module, calls)
    return Cause(why, stall=stall, waiting_us=exposed_share * added_us, details=[example, time])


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
