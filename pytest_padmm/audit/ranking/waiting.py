"""Add a step's timeline to its audit, with what the GPU's waits for the host cost."""

import collections
from collections.abc import Iterator

from msgspec.structs import replace

from ...cost.counts import Counts
from ...cost.order import Event, format_events
from ...cost.price.step import Cost
from ...cost.price.timeline import price
from ...gate.schema.audits import AuditedStep, Gain, StepTime
from .gains import MIN_SHARE

_SYNC_ADVICE = "keep the value on the GPU, read it less often, or copy with non_blocking=True"
_PINNED_ADVICE = "pin the memory, as a DataLoader does with pin_memory=True"
_GRAPH_ADVICE = 'compile the whole step, with mode="reduce-overhead" for CUDA graphs'


def add_timeline(step: AuditedStep, cost: Cost) -> AuditedStep:
    timeline = cost.timeline
    whole = StepTime(cost.step_us, cost.host_us, timeline.limit, cost.peak_bytes, timeline.bars())
    found = (each for each in _gains(cost) if each.gain_us >= MIN_SHARE * cost.step_us)
    gains = sorted((*step.gains, *found), key=lambda each: -each.gain_us)
    return replace(step, whole=whole, gains=tuple(gains))


def _gains(cost: Cost) -> Iterator[Gain]:
    """Price the step again without each cause of waiting, with the earlier ones gone as well."""
    counts, time_us = cost.counts, cost.step_us

    def saved_us(changed: Counts) -> float:
        nonlocal counts, time_us
        before_us, counts, time_us = time_us, changed, price(changed, cost.rates).step_us
        return before_us - time_us

    if copies := [each for each in counts.kernels if {"pageable", "to_gpu"} <= set(each.traits)]:
        pinned = (
            replace(each, traits=("eager", "to_gpu", "pinned")) if each in copies else each
            for each in counts.kernels
        )
        lead, gain_us = (
            max(copies, key=lambda each: each.bytes_moved),
            saved_us(replace(counts, kernels=tuple(pinned))),
        )
        why = "copies to the GPU are from pageable memory"
        yield Gain(
            "pageable copy", why, _PINNED_ADVICE, gain_us, lead.module, lead.source, len(copies)
        )
    if syncs := collections.Counter(cost.host_syncs):
        events = (each for each in counts.events if not each.kind.startswith("sync"))
        gain_us, sync = (
            saved_us(replace(counts, order=format_events(events))),
            syncs.most_common(1)[0][0],
        )
        why = f"the host waits for the GPU at {sync.reason}"
        if len(syncs) > 1:
            why += f", and at {len(syncs) - 1} more"
        yield Gain("host sync", why, _SYNC_ADVICE, gain_us, sync.module, sync.source, 1)
    launches = [each for each in counts.events if each.kind == "launch"]
    if launches and price(counts, cost.rates).limit == "the host":
        kernels = (Event("replayed", index) for index in range(len(counts.kernels)))
        on_cpu = (each for each in counts.events if each.kind == "host_op")
        order = format_events([*on_cpu, Event("graph"), Event("managed_replay"), *kernels])
        why, skips = f"the host launches {len(launches)} kernels one by one", cost.cuda_graph_skips
        advice, source = (skips[0].reason, skips[0].source) if skips else (_GRAPH_ADVICE, "")
        yield Gain(
            "launches",
            why,
            advice,
            saved_us(replace(counts, order=order)),
            "",
            source,
            len(launches),
        )
