"""Count each microbenchmark the way that a step is counted, so that rates can be fitted to it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch
from msgspec.structs import replace

from ..compile.program import Program, running
from ..compile.targets import target
from ..cost.counts import CountedKernel
from ..cost.library_ops import OpCall, Operand, kernels_of
from ..cost.price.rates import Rates
from ..run.compiled import Compiled, Recipe
from ..timing.lock import GpuLock
from ..values.calls import Call
from . import workloads
from .fit import CountedReading, fit, samples_by_class, with_launches
from .host import fit_host
from .readings import CaseReading, Readings

_SIMULATED = "sm_90"  # these counts are the same on any GPU


def fit_readings(measured: Readings) -> Rates:
    """Fit rates to saved readings. This needs no GPU."""
    counted = list(count_readings(measured.readings))
    rates = with_launches(fit(measured, samples_by_class(counted)), counted)
    return replace(rates, host=fit_host(measured.host)) if measured.host else rates


def count_readings(readings: Sequence[CaseReading]) -> Iterator[CountedReading]:
    """Yield each reading that did not fail, with its kernels."""
    eager = []
    for reading in (each for each in readings if not each.error):
        family, params = reading.case.family, reading.case.params
        if family == "attention":
            yield reading, _attention(reading.phase == "backward", **params)
        elif family == "flex attention":
            yield reading, _flex_attention(reading.phase == "both", **params)
        elif family == "weight-only matmul":
            yield reading, _weight_only_matmul(**params)
        elif family == "compiled":
            yield reading, _compiled(**params)
        else:
            eager.append(reading)
    with running(target(_SIMULATED), GpuLock()) as program:
        counted = [(reading, _eager(reading, program)) for reading in eager]
    yield from counted


def _eager(reading: CaseReading, program: Program) -> Sequence[CountedKernel]:
    case, meter = reading.case, program.meter
    with program.on_target():
        workload = workloads.build(case, "cuda")[reading.phase]
        with meter.recording(), meter.in_step():
            workload()
    return meter.count(meter.take(), ()).counts.kernels


def _compiled(
    op: str, rows: int, columns: int, backward: bool, dynamic: bool = False
) -> Sequence[CountedKernel]:
    fn = functools.partial(workloads.FUSED[op])
    arguments = workloads.fused_arguments("meta", rows, columns, backward)
    recipe = Recipe(fn, target(_SIMULATED), GpuLock(), compile_options={"dynamic": dynamic})
    with contextlib.closing(Compiled(recipe, Call(fn, tuple(arguments), {}, backward))) as run:
        return run.cost.first_call.kernels


def _flex_attention(
    backward: bool, batch: int, heads: int, queries: int, keys: int, head_size: int, window: int
) -> Sequence[CountedKernel]:
    query, key = (_operand("bfloat16", batch, heads, n, head_size) for n in (queries, keys))
    mask = workloads.window_mask("cpu", queries, keys, window)
    counts = (mask.kv_num_blocks, mask.full_kv_num_blocks)
    shares = [int(each.sum()) / mask.kv_indices.numel() for each in counts if each is not None]
    name, inputs = "higher_order::flex_attention", [query, key, key]
    call = OpCall(name, inputs, [query], {"kept_blocks": shares})
    if backward:
        call = call._replace(name=f"{name}_backward", inputs=[*inputs, query], outputs=inputs)
    return kernels_of(call)


def _weight_only_matmul(m: int, k: int, n: int, bits: int) -> Sequence[CountedKernel]:
    inputs = [_operand("bfloat16", m, k), _operand("int8", n, k * bits // 8)]
    return kernels_of(OpCall(f"weight_int{bits}pack_mm", inputs, [_operand("bfloat16", m, n)], {}))


def _operand(dtype: str, *size: int) -> Operand:
    return Operand(size, (1,) * len(size), dtype, getattr(torch, dtype).itemsize)


def _attention(
    backward: bool, backend: str, dtype: str, batch: int, heads: int, queries: int, head_size: int,
    keys: int = 0, groups: int = 0, causal: int = 0, bias: int = 0, dropout: int = 0,
) -> Sequence[CountedKernel]:  # fmt: skip
    """Describe the attention kernel by hand, since meta tensors reach no fused backend."""
    operand = functools.partial(_operand, dtype)
    query = operand(batch, heads, queries, head_size)
    key = operand(batch, groups or heads, keys or queries, head_size)
    name = f"scaled_dot_product_{backend}_attention"
    inputs, outputs = [query, key, key], [query]
    if bias:
        inputs.append(operand(batch, heads if bias == 2 else 1, queries, keys or queries))
    if backward:
        name += "_backward"
        outputs = inputs if bias == 2 else inputs[:3]  # only a learned bias has a gradient
        inputs = [query, *inputs, query]
    arguments = {"attn_bias": bias or None, "is_causal": causal, "dropout_p": dropout}
    return kernels_of(OpCall(name, inputs, outputs, arguments))
