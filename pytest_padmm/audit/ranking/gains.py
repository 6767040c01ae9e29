"""Rank what a step loses, from its kernels and their times."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...cost.counts import ALIGNED, CountedKernel, wildcard_indices
from ...cost.price import estimate
from ...cost.price.rates import Rates
from ...cost.price.slow_paths import SlowPath, SlowPaths
from ...gate.schema.audits import AuditedMatmul, AuditedStep, CodeChange, Gain, ModuleTime
from ...report.findings.cost_text import duration
from ...rules.rounding import rounded
from . import kernels
from .sizes import KnownSizes, OwnSizes

LEAST_SHARE = 0.005  # of a step: a smaller gain is not worth a change
MISALIGNED, HEAD_SIZE = "misaligned matmul", "head size"
ALIGN = "pytest_padmm.align(model)"
_HEAD_STEP, _LAYOUT = 8, "weight layout"
_CODE = {
    "float32": 'with torch.autocast("cuda", torch.bfloat16):',
    "float64": "x = x.float()",
    _LAYOUT: "model.to(memory_format=torch.channels_last)",
}


class _Loss(NamedTuple):
    """Of all calls of one kernel."""

    kernel: CountedKernel
    path: SlowPath
    size: int | None
    time_us: float
    measured: bool = False


def ranked(
    step: AuditedStep,
    timed: Sequence[CountedKernel],
    rates: Rates,
    known: KnownSizes,
    rows: Iterable[AuditedMatmul] = (),
) -> AuditedStep:
    """The step with its time, gains, remedies and modules. A kernel's time is its `estimated_us`.

    Where that was measured, a kernel loses the same share of it as of its estimate. A matmul
    that one of the `rows` has timed at round sizes loses what that timing gained.
    """
    total = sum(each.calls * each.estimated_us for each in timed)
    causes, own, unowned = collections.defaultdict(list), OwnSizes(timed, known), 0.0
    for loss in _losses(timed, rates, known, rows):
        if loss.path.name == MISALIGNED and loss.size and not own.has(loss.kernel):
            unowned += loss.time_us
        else:
            causes[loss.path.why].append(loss)
    worthy = [
        losses
        for losses in causes.values()
        if sum(each.time_us for each in losses) >= LEAST_SHARE * total
    ]
    gains = sorted(map(_gain, worthy), key=lambda each: -each.gain_us)
    notes = [*step.notes, *_float32_note(timed, rates, total)]
    if unowned >= LEAST_SHARE * total > 0:
        notes.append(f"about {duration(unowned)} goes to odd sizes of the input, and is left out")
    return replace(
        step,
        time_us=total,
        gains=tuple(gains),
        remedies=tuple(_remedies(gains, known)),
        modules=_modules(timed, [loss for losses in worthy for loss in losses]),
        notes=tuple(notes),
    )


def _remedies(gains: Iterable[Gain], known: KnownSizes) -> Iterator[CodeChange]:
    """Those that change the model's sizes or dtypes."""
    for gain in gains:
        if gain.size:
            key = known.settings.get(gain.size)
            key = key or ("head_dim" if gain.name == HEAD_SIZE else "width")
            code, remark = f"{key} = {rounded(gain.size)}", f"in place of {gain.size}"
            remark += f", in {gain.module}" * bool(gain.module and gain.size not in known.settings)
            yield CodeChange(code, gain.gain_us, gain.measured, remark)
        elif gain.name in _CODE:
            yield CodeChange(
                _CODE[gain.name], gain.gain_us, remark=f"at {gain.source or gain.module}"
            )


def with_remedies(step: AuditedStep, more: Iterable[CodeChange]) -> AuditedStep:
    """One that leaves the model's sizes alone goes first, unless it wins much less."""
    worthy = [each for each in more if each.gain_us >= LEAST_SHARE * step.time_us]
    every = sorted(
        (*worthy, *step.remedies), key=lambda each: -each.gain_us * (1.25 if each in worthy else 1)
    )
    return replace(step, remedies=tuple(every))


def _losses(
    timed: Sequence[CountedKernel], rates: Rates, known: KnownSizes, rows: Iterable[AuditedMatmul]
) -> Iterator[_Loss]:
    paths, heads = SlowPaths(timed, rates), _OddHeads(timed, rates, known.heads)
    convolutions = {each.module for each in timed if each.kind == "convolution"} - {""}
    measured = {
        kernel.work: row.aligned.gain_us
        for row in rows
        if row.aligned
        for kernel in kernels.matching(row, timed)
    }
    for kernel in (each for each in timed if each.odd_size != 1):  # a vector is no width
        path, size, step = paths.of(kernel), None, ALIGNED // estimate.itemsize(kernel.dtype)
        won = measured.get(kernel.work) if measured and kernel.odd_size else None
        is_odd = path.name == MISALIGNED if path else won is not None
        if head := heads.of(kernel, path):
            path, size = head
        elif is_odd and kernel.odd_size % step:
            size, lost = kernel.odd_size, path.estimated_us if path else 0.0
            why, advice = f"a width of {size} is not a multiple of {step}", f"use {rounded(size)}"
            path = SlowPath(MISALIGNED, why, advice, lost, kernel.module, kernel.source)
            if won is not None:
                yield _Loss(kernel, path, size, kernel.calls * won, measured=True)
                continue
        elif path and path.name == "weight copy" and kernel.module in convolutions:
            why = "a convolution's weight is copied at each call"
            advice = "store it channels-last, and in the step's dtype"
            path = path._replace(name=_LAYOUT, why=why, advice=advice)
        if path:
            lost = kernel.calls * kernels.pace(kernel, rates) * path.estimated_us
            yield _Loss(kernel, path, size, lost)


class _OddHeads:
    """cuDNN refuses such a head. Flash attention pads it at each call, and takes no mask."""

    def __init__(self, timed: Sequence[CountedKernel], rates: Rates, heads: Iterable[int]) -> None:
        self._rates = rates
        odd = {size + -size % _HEAD_STEP: size for size in heads if size % _HEAD_STEP}
        self._sizes = {}  # by the place of the attention
        for each in timed:
            if each.kind == "attention" and each.op.startswith("flash") and each.shape[-1] in odd:
                self._sizes[each.module, each.source] = odd[each.shape[-1]]
            elif each.kind == "matmul" and "math_attention" in each.traits:
                for size in set(kernels.signature_of(each).shape) & set(odd.values()):
                    self._sizes[each.module, each.source] = size

    def of(self, kernel: CountedKernel, path: SlowPath | None) -> tuple[SlowPath, int] | None:
        size = self._sizes.get((kernel.module, kernel.source))
        if size is None:
            return None
        lost = estimate.time_us(kernel, self._rates)
        if kernel.kind == "attention":
            fast = replace(kernel, op=kernel.op.replace("flash", "cudnn"))
            lost -= estimate.time_us(fast, self._rates)
        elif path and path.name == "math attention":
            lost = path.estimated_us
        elif "pad" not in kernel.op:
            return None
        why = f"a head size of {size} is not a multiple of {_HEAD_STEP}, so attention is slow"
        advice = f"use {rounded(size)}"
        return SlowPath(HEAD_SIZE, why, advice, max(lost, 0), kernel.module, kernel.source), size


def _gain(losses: Sequence[_Loss]) -> Gain:
    by_module = collections.defaultdict[str, float](float)
    for each in losses:
        by_module[wildcard_indices(each.kernel.module)] += each.time_us
    lead = max(
        losses, key=lambda each: (by_module[wildcard_indices(each.kernel.module)], each.time_us)
    )
    module = wildcard_indices(lead.kernel.module)
    return Gain(
        lead.path.name,
        lead.path.why,
        lead.path.advice,
        sum(by_module.values()),
        (module or "the step") + f" and {len(by_module) - 1} more" * (len(by_module) > 1),
        lead.kernel.source,
        sum(each.kernel.calls for each in losses),
        all(each.measured for each in losses),
        lead.size,
    )


def _modules(timed: Sequence[CountedKernel], losses: Sequence[_Loss]) -> tuple[ModuleTime, ...]:
    times, gains = (collections.defaultdict[str, float](float) for _ in range(2))
    for kernel in timed:
        times[wildcard_indices(kernel.module)] += kernel.calls * kernel.estimated_us
    for loss in losses:
        # The copies that pad a matmul are kernels of their own, and may be another module's.
        gains[wildcard_indices(loss.kernel.module)] += loss.time_us
    found = (ModuleTime(name, time, max(min(gains[name], time), 0)) for name, time in times.items())
    return tuple(sorted(found, key=lambda each: -each.time_us))


def _float32_note(timed: Sequence[CountedKernel], rates: Rates, total: float) -> Iterator[str]:
    """It is no finding, since it changes the step's precision."""
    matmuls = [each for each in timed if each.kind == "matmul"]
    if matmuls and all(each.dtype == "float32" for each in matmuls):
        faster = (replace(each, dtype="tf32") for each in matmuls)
        share = estimate.total_us(faster, rates) / estimate.total_us(matmuls, rates)
        saved = (1 - share) * sum(each.calls * each.estimated_us for each in matmuls)
        if saved >= LEAST_SHARE * total:
            yield (
                "the matmuls are in full float32, where odd sizes cost little. At less precision, "
                f'torch.set_float32_matmul_precision("high") would save about {duration(saved)}'
            )
