"""Add a step's timeline to its audit, with what the GPU's waits for the host cost."""

import collections
from collections.abc import Iterator

from msgspec.structs import replace

from ...cost.counts import CountedKernel, Counts
from ...cost.order import ORDERS_STREAMS, RUNS_KERNEL, Event, format_events
from ...cost.price import estimate
from ...cost.price.memory_text import size_text, what_fills
from ...cost.price.rates import Rates
from ...cost.price.slow_paths import PAGEABLE_COPY, PINNED_ADVICE
from ...cost.price.step import Cost
from ...cost.price.timeline import price
from ...gate.schema.audits import AuditedStep, CollectiveTime, Gain, StepTime
from ...rules.gpus import known_gpu
from .gains import MIN_SHARE

_SYNC_ADVICE = "keep the value on the GPU, read it less often, or copy with non_blocking=True"
_OVERLAP_ADVICE = (
    "start it earlier and wait for it later, or send less; all of it can seldom be hidden"
)
_GRAPH_ADVICE = 'compile the whole step, with mode="reduce-overhead" for CUDA graphs'
# The step's counts without one cause of waiting, and that cause. None if the step lacks it.
_WithoutCause = tuple[Counts, Gain] | None


def add_timeline(step: AuditedStep, cost: Cost) -> AuditedStep:
    timeline = cost.timeline
    whole = StepTime(
        cost.step_us,
        cost.host_us,
        timeline.limit,
        cost.peak_bytes,
        timeline.bars(),
        _memory(cost),
        _flop_utilisation(cost),
        communication_us=cost.communication_us,
        exposed_communication_us=cost.exposed_communication_us,
        collectives=tuple(sorted(_collectives(cost), key=lambda each: -each.exposed_us)),
    )
    found = (each for each in _gains(cost) if each.gain_us >= MIN_SHARE * cost.step_us)
    in_kernels = (each for each in step.gains if each.name != PAGEABLE_COPY)  # it also stalls
    gains = sorted((*in_kernels, *found), key=lambda each: -each.gain_us)
    return replace(step, whole=whole, gains=tuple(gains))


def _memory(cost: Cost) -> str:
    if not (cost.rates.memory_bytes and cost.peak_bytes):
        return ""
    verdict = "fits in" if cost.fits else "does not fit in"
    return f"it {verdict} {size_text(cost.rates.memory_bytes)}; {what_fills(cost.counts)}"


def _flop_utilisation(cost: Cost) -> float | None:
    """Return the share of the step that its FLOPs would take at the peak for their precision."""
    if not (cost.flops and (gpu := known_gpu(cost.rates.gpu))):
        return None
    peaks = gpu.peak_tflops | {"8-bit": 2 * gpu.peak_tflops["half"]}
    at_peak_us = sum(k.flops / peaks[estimate.precision(k.dtype)] / 1e6 for k in cost.kernels)
    return at_peak_us / cost.step_us


def _collectives(cost: Cost) -> Iterator[CollectiveTime]:
    groups = collections.defaultdict[tuple[str, int, int], list[tuple[CountedKernel, float]]](list)
    for kernel, exposed_us in cost.timeline.exposed:
        groups[kernel.op, kernel.shape[1], kernel.shape[2]].append((kernel, exposed_us))
    for key, calls in groups.items():
        lead, _ = max(calls, key=lambda call: call[1])
        size = sum(kernel.bytes_moved for kernel, _ in calls)
        time_us = sum(estimate.time_us(kernel, cost.rates) for kernel, _ in calls)
        times = time_us, sum(exposed_us for _, exposed_us in calls)
        yield CollectiveTime(*key, len(calls), size, *times, lead.module, lead.source)


def _gains(cost: Cost) -> Iterator[Gain]:
    """Price the step again without each cause of waiting, with the earlier ones gone as well."""
    counts, time_us = cost.counts, cost.step_us
    for remove_cause in (_pin_copies, _drop_syncs, _capture_launches):
        if found := remove_cause(counts, cost):
            counts, gain = found
            before_us, time_us = time_us, price(counts, cost.rates).step_us
            yield replace(gain, gain_us=before_us - time_us)
    if cost.collectives:
        lead = max(_collectives(cost), key=lambda each: each.exposed_us)
        gain_us = time_us - price(counts, cost.rates, _without_communication_us).step_us
        why = f"no kernel hides some of the communication, most of it {lead.op}"
        yield Gain("communication", why, _OVERLAP_ADVICE, gain_us, lead.module, lead.source, 1)


def _pin_copies(counts: Counts, cost: Cost) -> _WithoutCause:
    copies = [each for each in counts.kernels if {"pageable", "to_gpu"} <= set(each.traits)]
    if not copies:
        return None
    pinned = (
        replace(each, traits=("eager", "to_gpu", "pinned")) if each in copies else each
        for each in counts.kernels
    )
    lead = max(copies, key=lambda each: each.bytes_moved)
    why = "copies to the GPU are from pageable memory"
    gain = Gain(PAGEABLE_COPY, why, PINNED_ADVICE, 0, lead.module, lead.source, len(copies))
    return replace(counts, kernels=tuple(pinned)), gain


def _drop_syncs(counts: Counts, cost: Cost) -> _WithoutCause:
    syncs = collections.Counter(cost.host_syncs)
    if not syncs:
        return None
    lead = syncs.most_common(1)[0][0]
    why = f"the host waits for the GPU at {lead.reason}"
    if len(syncs) > 1:
        why += f", and at {len(syncs) - 1} more"
    gain = Gain("host sync", why, _SYNC_ADVICE, 0, lead.module, lead.source, 1)
    order = format_events(each for each in counts.events if not each.kind.startswith("sync"))
    return replace(counts, order=order), gain


def _capture_launches(counts: Counts, cost: Cost) -> _WithoutCause:
    """Replay all kernels from one CUDA graph, if the host limits the step."""
    launches = sum(each.kind == "launch" for each in counts.events)
    if not launches or price(counts, cost.rates).limit != "the host":
        return None
    on_gpu = (each for each in counts.events if each.kind in (*RUNS_KERNEL, *ORDERS_STREAMS))
    kernels = (each._replace(kind="replayed") if each.kind == "launch" else each for each in on_gpu)
    on_cpu = (each for each in counts.events if each.kind == "host_op")
    order = format_events([*on_cpu, Event("graph"), Event("managed_replay"), *kernels])
    why, skips = f"the host launches {launches} kernels one by one", cost.cuda_graph_skips
    advice, source = (skips[0].reason, skips[0].source) if skips else (_GRAPH_ADVICE, "")
    return replace(counts, order=order), Gain("launches", why, advice, 0, "", source, launches)


def _without_communication_us(kernel: CountedKernel, rates: Rates) -> float:
    return 0.0 if kernel.kind == "collective" else estimate.time_us(kernel, rates)
