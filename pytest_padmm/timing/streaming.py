"""Find the library matmuls whose time is that of streaming one matrix from memory.

64x4096x32000 takes from 93 to 100 us on different H100s, at equal clocks. The likely cause is that
each has other SMs fused off, and so other groups of them: the tiles fill the GPU once, so the call
lasts as long as its slowest group. No control of another shape follows that, so verdicts treat
this part of a latency separately.
"""

import collections
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..rules.matmul_ops import MATMUL_OPS
from . import meters
from .l2_flush import Workload

# The position of each op's left matrix. Another op here would change the digests in baselines.
_LEFT_OPERAND = {
    f"aten::{name}": MATMUL_OPS[name.lstrip("_")].left
    for name in ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm")
}
# Multiply-adds for each element that is moved. Above it, an H100's tensor cores set the time.
_MOST_INTENSITY = 160
_LEAST_ELEMENTS = 1 << 22


class StreamingKernels(NamedTuple):
    names: frozenset[str]
    digest: str  # of each launch's kernel, sizes and dtypes


def find(call: Workload) -> StreamingKernels | None:
    """Trace one call, and return the kernels that run nothing but streaming matmuls in it."""
    try:
        with meters.profiling(with_ops=True) as events:
            call()
            torch.cuda.synchronize()
    except meters.NoProfiler:
        return None
    ops = {
        event.correlation_id(): f"{event.shapes()} {event.dtypes()}"
        for event in events
        if event.name() in _LEFT_OPERAND and _is_streaming(event.name(), event.shapes())
    }
    launches = collections.defaultdict(list)
    for kernel in filter(meters.is_kernel, events):
        launches[kernel.name()].append(ops.get(kernel.linked_correlation_id()))
    # A memcpy or memset inside a matmul is not one of its kernels.
    found = {name: each for name, each in launches.items() if all(each) and name[:3] != "Mem"}
    digest = hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:12]
    return StreamingKernels(frozenset(found), digest) if found else None


def _is_streaming(op: str, shapes: Sequence[Sequence[int]]) -> bool:
    left, right, *_ = shapes[_LEFT_OPERAND[op] :]
    (*batch, m, k), n = left, right[-1]
    moved = m * k + k * n + m * n
    return moved * max(batch, default=1) >= _LEAST_ELEMENTS and m * k * n <= _MOST_INTENSITY * moved
