"""Audit a trace by its own times. It needs no torch."""

import collections
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..cost.counts import CountedKernel
from ..cost.library_ops import OpCall, Operand, kernels_of
from ..cost.price import estimate
from ..cost.price.rates import Rates
from ..gate.schema.audits import FORMAT, AuditedStep, CodeChange, Findings
from ..rules.matmul_ops import MATMUL_OPS
from .inputs.trace_file import ProfilerTrace, TracedOp
from .ranking import gains, kernels, summary
from .ranking.sizes import KnownSizes
from .rows import misalignment, undecided_row

_DTYPES = {
    **{"c10::BFloat16": "bfloat16", "c10::Half": "float16", "float": "float32"},
    **{"double": "float64", "signed char": "int8", "c10::Float8_e4m3fn": "float8_e4m3fn"},
    "c10::Float8_e5m2": "float8_e5m2",
}
_MATMULS = {name: op.left for name, op in MATMUL_OPS.items() if not op.is_grouped}
_FUSED = re.compile(r"scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?")
_ATTENTION, _MATH = "scaled_dot_product_attention", "scaled_dot_product_attention_math"
_TENSOR_CORES = re.compile("tf32|tensorop|s1688|nvjet")


def of_trace(trace: ProfilerTrace, title: str, rates: Rates, shards: int) -> Findings:
    timed = _kernels(trace)
    if not timed:
        raise ValueError("none of its ops took any time")
    if trace.gpu is None:  # a CPU's small matmuls would be all launch on a GPU, and lose nothing
        free = {name: replace(each, launch_us=1e-6) for name, each in rates.rooflines.items()}
        rates = replace(rates, rooflines=free)
    queries = (_operands(op)[:1] for op in trace.ops if _name(op) == _ATTENTION)
    known = KnownSizes(
        heads=frozenset(q.size[-1] for each in queries for q in each if q and q.size)
    )
    name = (
        f"mean of {trace.steps} steps"
        if trace.steps > 1
        else "step"
        if trace.steps
        else "whole trace"
    )
    step = AuditedStep(name, 0, "traced", trace.gpu or "the CPU", notes=tuple(_notes(trace, rates)))
    step = gains.ranked(step, timed, rates, known)
    if odd := sum(
        each.gain_us for each in step.gains if each.name == gains.MISALIGNED and each.size
    ):
        step = gains.with_remedies(
            step, [CodeChange(gains.ALIGN, odd, remark="at most: it was not tried")]
        )

    matmuls = collections.defaultdict(list)
    for each in timed:
        if each.kind == "matmul":
            matmuls[kernels.signature_of(each)].append(each)
    rows = [
        undecided_row(signature, same[0].module, sum(each.calls for each in same), same[0].phase)
        for signature, same in matmuls.items()
        if any(misalignment(signature))
    ]
    priced = kernels.priced(rows, timed, rates)
    findings = Findings(
        FORMAT, None, "", priced, len(matmuls) - len(rows), subject=title, steps=(step,)
    )
    return summary.with_layers(findings, timed, rates, shards)


def _kernels(trace: ProfilerTrace) -> list[CountedKernel]:
    """One for each op and size, with its calls in a step. A matmul takes in the ops within it."""
    times = collections.defaultdict[TracedOp, float](float)
    names = collections.defaultdict[TracedOp, list[str]](list)
    for op in trace.ops:
        if op.own_us > 0:
            whole = (o for o in op.ancestry() if _name(o) in _MATMULS or _FUSED.fullmatch(_name(o)))
            owner = next(whole, op)
            times[owner] += op.own_us
            names[owner] += op.kernels
    same = collections.defaultdict(list)
    for op, time in times.items():
        kernel = _kernel(op, names[op], on_gpu=trace.gpu is not None)
        same[kernel.work, kernel.module, kernel.source].append((kernel, time))
    found, steps = [], trace.steps or 1
    for calls in same.values():
        count = max(round(len(calls) / steps), 1)
        time = sum(time for _, time in calls) / steps / count
        found.append(replace(calls[0][0], calls=count, estimated_us=time))
    return found


def _kernel(op: TracedOp, launched: Sequence[str], on_gpu: bool) -> CountedKernel:
    around = list(op.ancestry())
    within = {_name(each) for each in around}
    name, operands = _name(op), _operands(op)
    kernel = _matmul(name, operands, launched, on_gpu) or _attention(name, operands)
    if kernel is None:
        first = next(filter(None, operands), Operand((), (), "float32", 4))
        traffic = {"plain": sum(each.bytes for each in operands if each)}
        kernel = CountedKernel("aten", name, first.dtype, (first.bytes // first.itemsize,), traffic)
    # Without modules or annotations, a kernel goes by its op, and a matmul by its weight.
    scopes = [re.sub(r"_\d+$", "", each.scope) for each in reversed(around) if each.scope]
    is_attention = any("scaled_dot_product" in each for each in within)
    label = "attention" if is_attention else re.sub(r"_\d+$", "", name)
    if kernel.kind == "matmul" and not is_attention:
        label = f"{name} {kernel.sizes}"
    place = ".".join(scopes[-3:])
    backward = any("evaluate_function" in each for each in within)
    return replace(
        kernel,
        traits=("math_attention",) * (on_gpu and _MATH in within),
        module=f"{place}: {label}" if place else label,
        phase="backward" if backward else "forward",
    )


def _matmul(
    name: str, operands: Sequence[Operand | None], launched: Sequence[str], on_gpu: bool
) -> CountedKernel | None:
    first = _MATMULS.get(name)
    if first is None or len(operands) < first + 2:
        return None
    a, b = operands[first : first + 2]
    if not (a and b and 1 < len(a.size) == len(b.size) < 4 and min(a.size + b.size) > 0):
        return None
    result = kernels.operand((*a.size[:-1], b.size[-1]), a.dtype)
    tf32 = not on_gpu or any(map(_TENSOR_CORES.search, launched))
    (kernel,) = kernels_of(OpCall("mm", [a, b], [result], {}, (tf32, tf32)))
    return replace(kernel, op=name)


def _attention(name: str, operands: Sequence[Operand | None]) -> CountedKernel | None:
    given = [each for each in operands if each and len(each.size) == 4]
    if not _FUSED.fullmatch(name) or len(given) < 3:
        return None
    return kernels_of(OpCall(name, given, given[:1], {}))[0]


def _name(op: TracedOp) -> str:
    return op.event.name.removeprefix("aten::").strip("_")


def _operands(op: TracedOp) -> list[Operand | None]:
    """None for an input that is no tensor of a matmul's dtypes. Old traces have no strides."""
    args = op.event.args
    if not (args and isinstance(args.dims, list) and isinstance(args.types, list)):
        return []
    strides = args.strides if isinstance(args.strides, list) else []
    found: list[Operand | None] = []
    for index, (size, kind) in enumerate(zip(args.dims, args.types, strict=False)):
        dtype = _DTYPES.get(str(kind))
        if not (dtype and size and _are_sizes(size)):
            found.append(None)
        elif (
            index < len(strides) and _are_sizes(strides[index]) and len(strides[index]) == len(size)
        ):
            found.append(
                Operand(tuple(size), tuple(strides[index]), dtype, estimate.itemsize(dtype))
            )
        else:
            found.append(kernels.operand(size, dtype))
    return found


def _are_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 1 << 62 for n in value)


def _notes(trace: ProfilerTrace, rates: Rates) -> Iterator[str]:
    yield f"a gain is the kernel's traced time, times the share that it would lose on {rates.gpu}"
    if trace.gpu is None:
        yield "the trace has no GPU kernels: its times are the CPU's, and float32 counts as TF32"
        return
    total = sum(op.own_us for op in trace.ops)
    blind = sum(op.own_us for op in trace.ops if not (op.event.args and op.event.args.dims))
    if blind > 0.05 * total:
        yield (
            f"{blind / total:.0%} of the time is in kernels whose op has no shapes, as under a "
            "CUDA graph, and was not audited"
        )
