"""Inspect the variants that the padding pass times."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...matmuls.records import Trial
from ...rules.matmul_ops import PADDED_OPS

_MATMULS = [getattr(torch.ops.aten, name) for name in PADDED_OPS]


def inspect(side: str, variant: Callable[[], None]) -> Trial:
    """List the matmuls and pads of a variant, without running them."""
    with _Recorder() as recorder:
        variant()
    return Trial(side, tuple(recorder.matmuls), recorder.pads)


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.matmuls: list[tuple[int, int, int]] = []
        self.pads = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _MATMULS:
            left, right = args[-2:]
            self.matmuls.append((left.shape[-2], left.shape[-1], right.shape[-1]))
            return left.new_empty(*left.shape[:-1], right.shape[-1])
        if func is torch.ops.aten.constant_pad_nd:
            self.pads += 1
            tensor, widths = args[:2]
            extra = [sum(widths[2 * dim : 2 * dim + 2]) for dim in reversed(range(tensor.ndim))]
            return tensor.new_empty([n + more for n, more in zip(tensor.shape, extra, strict=True)])
        return func(*args, **(kwargs or {}))
