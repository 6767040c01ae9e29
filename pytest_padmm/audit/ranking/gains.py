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
from ...rules.rounding import round_up, rounded
from . import kernels
from .kernels import MISALIGNED
from .sizes import KnownSizes, ModelSizes

MIN_SHARE = 0.005  # of a step: a smaller gain is not worth a change
HEAD_SIZE = "head size"
ALIGN = "pytest_padmm.align(model)"
_HEAD_MULTIPLE, _LAYOUT = 8, "weight layout"
_CODE = {
    "float32": 'with torch.autocast("cuda", torch.bfloat16):',
    "float64": "x = x.float()",
    _LAYOUT: "model.to(memory_format=torch.channels_last)",
}


class _Loss(NamedTuple):
    """The time that all calls of one kernel lose."""

    kernel: CountedKernel
    path: SlowPath
    size: int | None
    time_us: float
    measured: bool = False


def rank_step(
    name: str,
    timed: Sequence[CountedKernel],
    rates: Rates,
    known: KnownSizes,
    rows: Iterable[AuditedMatmul] = (),
    notes: Iterable[str] = (),
) -> AuditedStep:
    """Sum up a step's time, gains, remedies and modules from each kernel's `estimated_us`.

    Where that time was measured, a kernel loses the same share of it as of its estimate. A matmul
    that one of the `rows` has timed at round sizes loses what that timing gained.
    """
    total = kernels.total_us(timed)
    model_sizes, from_input_us = ModelSizes(timed, known), 0.0
    causes = collections.defaultdict(list)
    for loss in _losses(timed, rates, known, rows):
        is_odd = loss.path.name == MISALIGNED and loss.size
        if is_odd and not model_sizes.has_odd_size_of(loss.kernel):
            from_input_us += loss.time_us
        else:
            causes[loss.path.why].append(loss)
    large = [
        losses
        for losses in causes.values()
        if sum(each.time_us for each in losses) >= MIN_SHARE * total
    ]
    gains = tuple(sorted(map(_sum_losses, large), key=lambda each: -each.gain_us))
    notes = [*notes, *_float32_note(timed, rates, total)]
    if from_input_us >= MIN_SHARE * total > 0:
        lost = duration(from_input_us)
        notes.append(f"about {lost} goes to odd sizes of the input, and is left out")
    modules = _time_by_module(timed, [loss for losses in large for loss in losses])
    remedies = tuple(_remedies(gains, known))
    return AuditedStep(name, total, "estimated", rates.gpu, gains, remedies, modules, tuple(notes))


def calibration_note(rates: Rates) -> Iterator[str]:
    if not rates.calibrated:
        yield f"the rates of {rates.gpu} are uncalibrated: run padmm calibrate on it"


def _remedies(gains: Iterable[Gain], known: KnownSizes) -> Iterator[CodeChange]:
    """Yield the remedies that change the model's sizes or dtypes."""
    for gain in gains:
        if gain.size:
            key, remark = known.config_keys.get(gain.size), f"in place of {gain.size}"
            if key is None:
                key = "head_dim" if gain.name == HEAD_SIZE else "width"
                remark += f", in {gain.module}"
            yield CodeChange(f"{key} = {rounded(gain.size)}", gain.gain_us, gain.measured, remark)
        elif code := _CODE.get(gain.name):
            yield CodeChange(code, gain.gain_us, remark=f"at {gain.source or gain.module}")


def plan_remedy(gain_us: float) -> CodeChange:
    code = 'torch.compile(model, backend=pytest_padmm.pinned("plan.json"))'
    return CodeChange(code, gain_us, True, "after --save plan.json")


def add_remedy(step: AuditedStep, remedy: CodeChange) -> AuditedStep:
    """Add a remedy that leaves the model's sizes alone. It goes first unless it gains much less."""
    added = [remedy] if remedy.gain_us >= MIN_SHARE * step.time_us else []
    remedies = sorted(
        (*added, *step.remedies), key=lambda each: -each.gain_us * (1.25 if each in added else 1)
    )
    return replace(step, remedies=tuple(remedies))


def _losses(
    timed: Sequence[CountedKernel], rates: Rates, known: KnownSizes, rows: Iterable[AuditedMatmul]
) -> Iterator[_Loss]:
    paths, heads = SlowPaths(timed, rates), _OddHeads(timed, rates, known.heads)
    convolutions = {each.module for each in timed if each.kind == "convolution"} - {""}
    measured = {
        kernel.work: row.aligned.gain_us
        for row in rows
        if row.aligned
        for kernel in kernels.kernels_of_row(row, timed)
    }
    for kernel in timed:
        if kernel.odd_size == 1:  # a vector has no width to change
            continue
        path, size, multiple = paths.of(kernel), None, ALIGNED // estimate.itemsize(kernel.dtype)
        measured_us = measured.get(kernel.work) if measured and kernel.odd_size else None
        is_misaligned = path.name == MISALIGNED if path else measured_us is not None
        if head := heads.slow_path(kernel, path):
            path, size = head
        elif is_misaligned and kernel.odd_size % multiple:
            size, lost = kernel.odd_size, path.estimated_us if path else 0.0
            why = f"a width of {size} is not a multiple of {multiple}"
            advice = f"use {rounded(size)}"
            path = SlowPath(MISALIGNED, why, advice, lost, kernel.module, kernel.source)
            if measured_us is not None:
                yield _Loss(kernel, path, size, kernel.calls * measured_us, measured=True)
                continue
        elif path and path.name == "weight copy" and kernel.module in convolutions:
            why = "a convolution's weight is copied at each call"
            advice = "store it channels-last, and in the step's dtype"
            path = path._replace(name=_LAYOUT, why=why, advice=advice)
        if path:
            lost = kernel.calls * kernels.time_scale(kernel, rates) * path.estimated_us
            yield _Loss(kernel, path, size, lost)


class _OddHeads:
    """Attention with a misaligned head size.

    cuDNN refuses such a head. Flash attention pads it at each call, and takes no mask.
    """

    def __init__(self, timed: Sequence[CountedKernel], rates: Rates, heads: Iterable[int]) -> None:
        self._rates = rates
        odd = {round_up(size, _HEAD_MULTIPLE): size for size in heads if size % _HEAD_MULTIPLE}
        self._sizes = {}  # by the attention's module and source line
        for each in timed:
            if each.kind == "attention" and each.op.startswith("flash") and each.shape[-1] in odd:
                self._sizes[each.module, each.source] = odd[each.shape[-1]]
            elif each.kind == "matmul" and "math_attention" in each.traits:
                for size in set(kernels.signature_of(each).shape) & set(odd.values()):
                    self._sizes[each.module, each.source] = size

    def slow_path(
        self, kernel: CountedKernel, path: SlowPath | None
    ) -> tuple[SlowPath, int] | None:
        """Return what a kernel loses to such a head size, and that size."""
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
        why = f"a head size of {size} is not a multiple of {_HEAD_MULTIPLE}, so attention is slow"
        advice = f"use {rounded(size)}"
        return SlowPath(HEAD_SIZE, why, advice, max(lost, 0), kernel.module, kernel.source), size


def _sum_losses(losses: Sequence[_Loss]) -> Gain:
    """Sum the losses of one cause, and name the module that loses most."""
    by_module = collections.defaultdict[str, float](float)
    for each in losses:
        by_module[wildcard_indices(each.kernel.module)] += each.time_us
    lead = max(
        losses, key=lambda each: (by_module[wildcard_indices(each.kernel.module)], each.time_us)
    )
    module = wildcard_indices(lead.kernel.module) or "the step"
    if len(by_module) > 1:
        module += f" and {len(by_module) - 1} more"
    return Gain(
        lead.path.name,
        lead.path.why,
        lead.path.advice,
        sum(by_module.values()),
        module,
        lead.kernel.source,
        sum(each.kernel.calls for each in losses),
        all(each.measured for each in losses),
        lead.size,
    )


def _time_by_module(timed: Sequence[CountedKernel], losses: list[_Loss]) -> tuple[ModuleTime, ...]:
    times, gains = (collections.defaultdict[str, float](float) for _ in range(2))
    for kernel in timed:
        times[wildcard_indices(kernel.module)] += kernel.calls * kernel.estimated_us
    for loss in losses:
        # The copies that pad a matmul are kernels of their own, and may be another module's.
        gains[wildcard_indices(loss.kernel.module)] += loss.time_us
    found = (ModuleTime(name, time, max(min(gains[name], time), 0)) for name, time in times.items())
    return tuple(sorted(found, key=lambda each: -each.time_us))


def _float32_note(timed: Sequence[CountedKernel], rates: Rates, total: float) -> Iterator[str]:
    """Say what TF32 would save. This is a note and not a finding, since it lowers precision."""
    matmuls = [each for each in timed if each.kind == "matmul"]
    if matmuls and all(each.dtype == "float32" for each in matmuls):
        faster = (replace(each, dtype="tf32") for each in matmuls)
        share = estimate.total_us(faster, rates) / estimate.total_us(matmuls, rates)
        saved = (1 - share) * kernels.total_us(matmuls)
        if saved >= MIN_SHARE * total:
            yield (
                "the matmuls are in full float32, where odd sizes cost little. At less precision, "
                f'torch.set_float32_matmul_precision("high") would save about {duration(saved)}'
            )
