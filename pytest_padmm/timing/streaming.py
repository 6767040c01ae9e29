"""Find the library matmuls whose time is that of streaming one matrix from memory.

64x4096x32000 takes from 93 to 100 us on different H100s, at equal clocks. The likely cause is that
each has other SMs fused off, and so other groups of them: the tiles fill the GPU once, so the call
lasts as long as its slowest group. No control of another shape follows that, so verdicts treat
this part of a latency apart.
"""

import collections
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from . import meters
from .l2_flush import Workload

_MATMULS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::_scaled_mm")
# Multiply-adds for each element that is moved. Above it, an H100's tensor cores set the time.
_MOST_INTENSITY = 160
_LEAST_ELEMENTS = 1 << 22


class StreamingKernels(NamedTuple):
    names: frozenset[str]
    digest: str  # of each launch's kernel, sizes and dtypes


def find(call: Workload) -> StreamingKernels | None:
    """From one traced call. A kernel counts only if it does nothing else in that call."""
    try:
        with meters.profiling(with_ops=True) as events:
            call()
            torch.cuda.synchronize()
    except meters.NoProfiler:
        return None
    ops = {
        event.correlation_id(): f"{event.shapes()} {event.dtypes()}"
        for event in events
        if event.name() in _MATMULS and _streams(event.shapes(), "add" in event.name())
    }
    launches = collections.defaultdict(list)
    for kernel in filter(meters.is_kernel, events):
        launches[kernel.name()].append(ops.get(kernel.linked_correlation_id()))
    found = {name: each for name, each in launches.items() if all(each) and name[:3] != "Mem"}
    digest = hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()[:12]
    return StreamingKernels(frozenset(found), digest) if found else None


def _streams(shapes: Sequence[Sequence[int]], has_bias: bool) -> bool:
    left, right = shapes[has_bias : has_bias + 2]
    (*batch, m, k), n = left, right[-1]
    moved = m * k + k * n + m * n
    return moved * max(batch, default=1) >= _LEAST_ELEMENTS and m * k * n <= _MOST_INTENSITY * moved
