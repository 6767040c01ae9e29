"""Cost findings in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...cost.counts import DETERMINISTIC, CountedKernel, Counts, Stall
from ...cost.price.memory_text import does_not_fit, size_text, what_fills
from ...cost.price.rates import Rates
from ...gate.compare import older_cost
from ...gate.compare.cost import CostJudgement, judge, rates_of
from ...gate.compare.kernel_pairs import KernelPair
from ...gate.compare.kind import Context
from ...gate.schema.baselines import StoredCost
from ...gate.schema.results import Finding
from .communication_causes import communication_causes
from .cost_causes import Cause, causes, costliest_first, stall_causes
from .host_causes import structural_causes, with_waiting
from .kernel_changes import labels

_MOST_CAUSES = 6
_SHOWN_SHARE = 0.002  # of the step
_INDENT = " " * 11


class CauseText(NamedTuple):
    """A cause in words, which the terminal and the pages lay out."""

    added_us: float | None  # None if it is not known
    title: str
    details: Sequence[str] = ()


def findings(before: StoredCost, now: StoredCost, context: Context) -> Iterator[Finding]:
    name, rates = context.name, rates_of(now)
    judged = judge(*older_cost.comparable(before, now), rates, context.threshold)
    is_worse = judged.status in ("slower", "changed")
    remark = older_cost.remark(before, now)
    if not (is_worse or before.counts.kernels or now.counts.kernels):
        yield Finding("cost", name, "empty", f"cost check {name} has nothing to look at: no kernel")
        return
    if judged.status == "same":
        yield Finding("cost", name, "same", remark=remark)
        return
    subject = "cost" if name in ("1", "watched") else f"cost {name}"
    text = [headline(f"{subject} on {now.target}", judged, rates.calibrated)]
    for cause in explain(judged):
        added = "?" if cause.added_us is None else duration(cause.added_us, "+")
        text.append(f"{added:>9}  {cause.title}")
        text += (_INDENT + detail for detail in cause.details)
    if judged.memory:
        is_the_cause = judged.memory > 0 and not judged.slower
        text.insert(1 if is_the_cause else len(text), memory(judged.before, judged.now, rates))
    if not is_worse:
        text.append("  update the baseline to keep the gain")
    yield Finding("cost", name, judged.status, "\n".join(text), remark)


def explain(judged: CostJudgement) -> list[CauseText]:
    """Return the causes of a change in the step's time, largest first."""
    stalls = [*structural_causes(judged), *stall_causes(judged.new_stalls)]
    found = with_waiting(causes(judged.pairs, stalls), judged)
    found = costliest_first([*found, *communication_causes(judged.communication)])
    shown = _shown(found[::-1] if judged.status == "faster" else found, judged.step_us[1])
    return [*_unpriced(judged.unpriced), *shown]


def _unpriced(pairs: Sequence[KernelPair]) -> Iterator[CauseText]:
    """Name each op that was added or altered and has no price, and say how to give it one."""
    for op, pair in {each.either.op: each for each in pairs}.items():
        where = ", ".join(filter(None, (pair.either.source, pair.either.module)))
        how = "changed" if pair.before or pair.is_known else "is new"
        advice = (
            "give it a formula with torch.utils.flop_counter.register_flop_formula (0 FLOPs if it "
            "only moves its bytes), or time it and update the baseline"
        )
        if DETERMINISTIC in pair.either.traits:
            how, advice = "must now be deterministic", "time the step, and update the baseline"
        title = f"{op} {how}, and its time cannot be estimated" + (f" ({where})" if where else "")
        yield CauseText(None, title, [advice])


def duration(time_us: float, sign: str = "") -> str:
    if abs(time_us) >= 1000:
        return f"{time_us / 1000:{sign}.{1 if abs(time_us) >= 1e4 else 2}f} ms"
    return f"{time_us:{sign}.{0 if abs(time_us) >= 10 else 1}f} us"


def _change(before: float, now: float) -> str:
    if not before:
        return "from nothing"
    percent = f"{abs(now / before - 1):.1%}"
    return "the same" if percent == "0.0%" else f"{percent} {'more' if now > before else 'less'}"


def headline(subject: str, judged: CostJudgement, calibrated: bool) -> str:
    estimated = "estimated" if calibrated else "estimated from uncalibrated rates"
    times, change = " -> ".join(map(duration, judged.step_us)), _change(*judged.step_us)
    if judged.timelines is None:
        return f"{subject}: {times} in kernels, {estimated}, {change}"
    was, now = map(duration, judged.kernels_us)
    kernels = f"{now}, unchanged" if was == now else f"{was} -> {now}"
    if any(judged.communication.total_us):
        exposed = " -> ".join(map(duration, judged.communication.exposed_us))
        kernels += f"; exposed communication {exposed}"
    limit = judged.timelines[1].limit
    return (
        f"{subject}: {times} a step, {estimated}, {change} (kernels {kernels}; {limit} limits it)"
    )


def memory(before: Counts, now: Counts, rates: Rates) -> str:
    peaks = before.peak_bytes, now.peak_bytes
    title = f"  peak memory: {' -> '.join(map(size_text, peaks))} estimated, {_change(*peaks)}"
    return f"\n{_INDENT}".join([title, *memory_details(before, now, rates)])


def memory_details(before: Counts, now: Counts, rates: Rates) -> list[str]:
    """If the peak grew, name the module whose part grew most, and say what fills the GPU."""
    if now.peak_bytes <= before.peak_bytes:
        return []
    growth = {module: size - before.peak.get(module, 0) for module, size in now.peak.items()}
    module = max(growth, key=growth.__getitem__)
    filling = what_fills(now) if rates.fits(now.peak_bytes) else does_not_fit(now, rates)
    return [f"{module or 'the step'}: {size_text(growth[module])} more at the peak", filling]


def _shown(causes: Sequence[Cause], step_us: float) -> Iterator[CauseText]:
    """Describe every new stall, and as many of the other causes as fit."""
    shown = [each for each in causes if each.stall or abs(each.added_us) >= _SHOWN_SHARE * step_us]
    stalls = [each for each in shown if each.stall][:_MOST_CAUSES]
    others = [each for each in shown if not each.stall][: max(_MOST_CAUSES - len(stalls), 2)]
    chosen = set(map(id, (*stalls, *others)))
    for cause in (each for each in shown if id(each) in chosen):
        yield _cause(cause)
    if rest := [each for each in shown if id(each) not in chosen]:
        yield CauseText(sum(each.added_us for each in rest), f"{len(rest)} smaller causes")


def _cause(cause: Cause) -> CauseText:
    module = cause.module
    if cause.stall or not cause.pairs:
        stall = cause.stall or Stall(cause.why)
        where = ", ".join(filter(None, (stall.source, module, _times(stall.calls))))
        title = f"{cause.why} ({where})" if where else cause.why
        return CauseText(cause.added_us, title, cause.details)
    pairs = sorted(cause.pairs, key=lambda each: -abs(each.added_us))
    lead = next((each for each in pairs if each.now), pairs[0])
    where = module or "the step"
    if lead.either.source:
        where += f" ({lead.either.source})"
    title = f"{', '.join(filter(None, (where, _times(lead.either.calls))))}: {cause.why}"
    example = _pair(lead)
    if inner := lead.either.module.removeprefix(module).lstrip("."):
        example = f"{inner}: {example}"
    replaced = None if lead is pairs[0] else pairs[0].either
    if more := len(pairs) - (2 if replaced else 1):
        example += f", and {more} more"
    if replaced:
        example += f", in place of {replaced}"
    details = [example, cause.slow_path.advice] if cause.slow_path else [example]
    return CauseText(cause.added_us, title, details)


def _times(calls: int) -> str:
    return f"{calls} times" if calls > 1 else ""


def _pair(pair: KernelPair) -> str:
    before, now = pair.before, pair.now
    if not (before and now):
        return f"{'new' if now else 'gone'}: {_kernel(pair.either)}"
    if now.flops and (before.op, before.dtype) == (now.op, now.dtype) and before.sizes != now.sizes:
        return f"{now.op} {before.sizes} -> {now.sizes} {now.dtype}{_phase(now)}"
    return f"{_kernel(before)}{labels(before, now)} -> {_kernel(now)}{labels(now, before)}"


def _kernel(kernel: CountedKernel) -> str:
    moved = "" if kernel.flops else f", {size_text(kernel.bytes_moved)}"
    if copy := next((each for each in ("to_gpu", "to_host") if each in kernel.traits), None):
        memory = "pinned" if "pinned" in kernel.traits else "pageable"
        way = f"from {memory} memory to the GPU" if copy == "to_gpu" else f"to {memory} memory"
        return f"a copy of {size_text(kernel.bytes_moved // 2)} {way}"
    eager = "eager " if "eager" in kernel.traits else ""
    return f"{eager}{kernel}{moved}{_phase(kernel)}"


def _phase(kernel: CountedKernel) -> str:
    return " (backward)" if kernel.phase == "backward" else ""
