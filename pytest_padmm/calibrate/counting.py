"""Count each microbenchmark the way that a step is counted, so that rates can be fitted to it."""

import contextlib
import functools
from collections.abc import Sequence

import torch
from msgspec.structs import replace

from ..compile.targets import target
from ..cost.counts import CountedKernel
from ..cost.library_ops import OpCall, Operand, kernels_of
from ..cost.price.rates import Rates
from ..cost.trace.meter import Meter
from ..run.compiled import Compiled, Recipe
from ..timing.lock import GpuLock
from ..values.calls import Call
from . import workloads
from .fit import fit
from .host import fit_host
from .readings import CaseReading, Readings

_SIMULATED = "sm_90"  # these counts are the same on any GPU


def fit_readings(measured: Readings) -> Rates:
    """Fit rates to saved readings. This needs no GPU."""
    good = [each for each in measured.readings if not each.error]
    rates = fit(measured, [(each, count_kernels(each)) for each in good])
    return replace(rates, host=fit_host(measured.host)) if measured.host else rates


def count_kernels(reading: CaseReading) -> Sequence[CountedKernel]:
    case = reading.case
    if case.family == "attention":
        return _attention(reading.phase == "backward", **case.params)
    if case.family == "compiled":
        return _compiled(**case.params)
    is_grouped = case.family == "matmul" and "groups" in case.params
    if is_grouped or case.params.get("op") in ("to_host", "histogram"):
        return []
    workload = workloads.build(case, "meta")[reading.phase]
    meter = Meter(works=True)
    with meter.recording(), meter.in_step():
        workload()
    kernels = meter.count(meter.take(), ()).counts.kernels
    if case.params["dtype"] in ("tf32", "float32") and case.family != "aten":
        return [replace(each, dtype=case.params["dtype"]) for each in kernels]
    return kernels


def _compiled(op: str, rows: int, columns: int, backward: bool) -> Sequence[CountedKernel]:
    fn = functools.partial(workloads.FUSED[op])
    arguments = workloads.fused_arguments("meta", rows, columns, backward)
    recipe = Recipe(fn, target(_SIMULATED), GpuLock())
    with contextlib.closing(Compiled(recipe, Call(fn, tuple(arguments), {}, backward))) as run:
        return run.cost.first_call.kernels


def _attention(
    backward: bool, backend: str, dtype: str, batch: int, heads: int, queries: int, head_size: int,
    keys: int = 0, groups: int = 0, causal: int = 0, bias: int = 0, dropout: int = 0,
) -> Sequence[CountedKernel]:  # fmt: skip
    """Describe the attention kernel by hand, since meta tensors reach no fused backend."""

    def operand(*size: int) -> Operand:
        return Operand(size, (1,) * len(size), dtype, getattr(torch, dtype).itemsize)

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
