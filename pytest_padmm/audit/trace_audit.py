"""Audit a profiler trace by the times that it recorded. Nothing here imports torch."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ..cost.counts import CountedKernel
from ..cost.library_ops import OpCall, Operand, kernels_of
from ..cost.price import estimate
from ..cost.price.rates import Rates
from ..gate.schema.audits import FORMAT, CodeChange, Findings
from ..report.findings.cost_text import duration
from ..rules.matmul_ops import MATMUL_OPS
from .inputs.trace_file import ProfilerTrace, TracedOp
from .ranking import gains, kernels, layer_sizes
from .ranking.sizes import KnownSizes
from .rows import misalignment, undecided_row

_DTYPES = {
    "c10::BFloat16": "bfloat16",
    "c10::Half": "float16",
    "float": "float32",
    "double": "float64",
    "signed char": "int8",
    "c10::Float8_e4m3fn": "float8_e4m3fn",
    "c10::Float8_e5m2": "float8_e5m2",
}
_MATMULS = {name: op.left for name, op in MATMUL_OPS.items() if not op.is_grouped}
_FUSED = re.compile(r"scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?")
_ATTENTION, _MATH = "scaled_dot_product_attention", "scaled_dot_product_attention_math"
_TENSOR_CORES = re.compile("tf32|tensorop|s1688|nvjet")
_MISALIGNED_KERNEL = re.compile(r"(16816|1688|884)gemm_(?:relu_)?b?f16\w*_align[124](?!\d)")
# An op of an extension, or a matmul that Inductor wrote: the trace does not show what is in it.
_OPAQUE = re.compile(r"(?!(aten|prims|inductor|autograd|torch|_?c10d\w*)::)\w+::|triton_tem")
_NOTABLE_SHARE = 0.01


def audit_trace(trace: ProfilerTrace, title: str, rates: Rates, shards: int) -> Findings:
    timed = _kernels(trace)
    if not timed:
        raise ValueError("none of its ops took any time")
    if trace.gpu is None:  # a CPU's small matmuls would be all launch on a GPU, and lose nothing
        free = {
            name: replace(each, launch_us=1e-6, weights={}, corrections=())
            for name, each in rates.rooflines.items()
        }
        rates = replace(rates, rooflines=free)
    if trace.steps > 1:
        name = f"mean of {trace.steps} steps"
    else:
        name = "step" if trace.steps else "whole trace"
    known = KnownSizes(heads=frozenset(_head_sizes(trace)))
    step = gains.rank_step(name, timed, rates, known, notes=_notes(trace, rates))
    step = replace(step, basis="traced", device=trace.gpu.name if trace.gpu else "the CPU")
    unaudited = (op for op in trace.ops if _lacks_shapes(op, trace) or _is_opaque(op))
    step = replace(step, unaudited_us=_step_us(unaudited, trace))
    odd_widths = (each for each in step.gains if each.name == kernels.MISALIGNED and each.size)
    if gain_us := sum(each.gain_us for each in odd_widths):
        remedy = CodeChange(gains.ALIGN, gain_us, remark="at most: it was not tried")
        step = gains.add_remedy(step, remedy)

    matmuls = collections.defaultdict(list)
    for each in timed:
        if each.kind == "matmul":
            matmuls[kernels.signature_of(each)].append(each)
    rows = [
        undecided_row(signature, same[0].module, sum(each.calls for each in same), same[0].phase)
        for signature, same in matmuls.items()
        if any(misalignment(signature))
    ]
    priced = kernels.price_rows(rows, timed, rates)
    findings = Findings(
        FORMAT, None, "", priced, len(matmuls) - len(rows), subject=title, steps=(step,)
    )
    return layer_sizes.add_layers(findings, timed, rates, shards)


def _head_sizes(trace: ProfilerTrace) -> Iterator[int]:
    for op in trace.ops:
        if _name(op) == _ATTENTION and (query := next(iter(_operands(op)), None)):
            yield query.size[-1]


def _kernels(trace: ProfilerTrace) -> list[CountedKernel]:
    """Make one kernel for each op and size, with its calls in a step.

    A matmul or a fused attention includes the ops within it.
    """
    times = collections.defaultdict[TracedOp, float](float)
    names = collections.defaultdict[TracedOp, list[str]](list)
    for op in trace.ops:
        if op.own_us > 0:
            owner = next(filter(_is_matmul_or_attention, op.ancestry()), op)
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


def _is_matmul_or_attention(op: TracedOp) -> bool:
    return _name(op) in _MATMULS or bool(_FUSED.fullmatch(_name(op)))


def _kernel(op: TracedOp, launched: Sequence[str], on_gpu: bool) -> CountedKernel:
    ancestors = list(op.ancestry())
    within = {_name(each) for each in ancestors}
    name, operands = _name(op), _operands(op)
    kernel = _matmul(name, operands, launched, on_gpu) or _attention(name, operands)
    if kernel is None:
        first = next(filter(None, operands), Operand((), (), "float32", 4))
        traffic = {"plain": sum(each.bytes for each in operands if each)}
        kernel = CountedKernel("aten", name, first.dtype, (first.bytes // first.itemsize,), traffic)
    # Without modules or annotations, a kernel is named after its op, and a matmul after its sizes.
    scopes = [re.sub(r"_\d+$", "", each.scope) for each in reversed(ancestors) if each.scope]
    is_attention = any("scaled_dot_product" in each for each in within)
    label = "attention" if is_attention else re.sub(r"_\d+$", "", name)
    if op.is_compiler_wrapper:
        label = "compiled code"
    if kernel.kind == "matmul" and not is_attention:
        label = f"{name} {kernel.sizes}"
    place = ".".join(scopes[-3:])
    backward = any("evaluate_function" in each for each in within)
    return replace(
        kernel,
        traits=("math_attention",) if on_gpu and _MATH in within else (),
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
    tf32 = not on_gpu or any(map(_TENSOR_CORES.search, launched))
    return kernels.matmul_kernel(a, b, name, tf32)


def _attention(name: str, operands: Sequence[Operand | None]) -> CountedKernel | None:
    given = [each for each in operands if each and len(each.size) == 4]
    if not _FUSED.fullmatch(name) or len(given) < 3:
        return None
    return kernels_of(OpCall(name, given, given[:1], {}))[0]


def _name(op: TracedOp) -> str:
    return op.event.name.removeprefix("aten::").strip("_")


def _operands(op: TracedOp) -> list[Operand | None]:
    """Return an op's inputs, with None for each that is not a tensor of a matmul's dtypes."""
    args = op.event.args
    if not (args and isinstance(args.dims, list) and isinstance(args.types, list)):
        return []
    strides = args.strides if isinstance(args.strides, list) else []  # old traces have none
    operands: list[Operand | None] = []
    for index, (size, kind) in enumerate(zip(args.dims, args.types, strict=False)):
        dtype = _DTYPES.get(str(kind))
        stride = strides[index] if index < len(strides) else []
        if not (dtype and size and _are_sizes(size)):
            operands.append(None)
        elif _are_sizes(stride) and len(stride) == len(size):
            operands.append(Operand(tuple(size), tuple(stride), dtype, estimate.itemsize(dtype)))
        else:
            operands.append(kernels.dense_operand(size, dtype))
    return operands


def _are_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 1 << 62 for n in value)


def _lacks_shapes(op: TracedOp, trace: ProfilerTrace) -> bool:
    within_op = any(map(_is_matmul_or_attention, op.ancestry()))
    return trace.gpu is not None and not (op.has_shapes or within_op)


def _is_opaque(op: TracedOp) -> bool:
    return op.has_shapes and bool(_OPAQUE.match(op.event.name))


def _step_us(ops: Iterable[TracedOp], trace: ProfilerTrace) -> float:
    return sum(max(op.own_us, 0) for op in ops) / (trace.steps or 1)


def _notes(trace: ProfilerTrace, rates: Rates) -> Iterator[str]:
    yield f"a gain is the kernel's traced time, times the share that it would lose on {rates.gpu}"
    yield from gains.calibration_note(rates)
    if trace.gpu is None:
        yield "the trace has no GPU kernels: its times are the CPU's, and float32 counts as TF32"
    total = _step_us(trace.ops, trace)
    least = _NOTABLE_SHARE * total
    if trace.outside_us > least:
        yield (
            f"{duration(trace.outside_us)} of kernels is left out: they were launched before the "
            "recording, or outside its steps"
        )
    if (overlap := trace.overlap_us / (trace.steps or 1)) > least:
        yield f"kernels overlap for {duration(overlap)}, and that time counts once"
    shapeless = [op for op in trace.ops if op.own_us and _lacks_shapes(op, trace)]
    if (time := _step_us(shapeless, trace)) > least:
        yield (
            f"{time / total:.0%} of the time is in kernels whose op has no shapes, as under a CUDA "
            "graph, and was not audited: record without CUDA graphs (in vLLM, --enforce-eager)"
        )
    misaligned = (op for op in shapeless if any(map(_MISALIGNED_KERNEL.search, op.kernels)))
    if (time := _step_us(misaligned, trace)) > least:
        yield f"{duration(time)} of that is in matmuls whose kernels are those for misaligned sizes"
    if (time := _step_us(filter(_is_opaque, trace.ops), trace)) > least:
        yield f"{time / total:.0%} of the time is in custom ops or templates, and was not audited"
