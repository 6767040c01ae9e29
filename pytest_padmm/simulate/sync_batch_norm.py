"""Meta kernels for the ops of `SyncBatchNorm`, which torch has only on CUDA."""

from typing import Any

import torch
from torch import Tensor

from .._torch import private, simulating


def meta_kernels() -> private.Patch:
    kernels = {
        "aten::batch_norm_stats": _statistics,
        "aten::batch_norm_gather_stats_with_counts": _statistics,
        "aten::batch_norm_elemt": _like_first,
        "aten::batch_norm_backward_reduce": _sums,
        "aten::batch_norm_backward_elemt": _like_first,
    }
    return simulating.kernels("Meta", {k: torch.compiler.disable(f) for k, f in kernels.items()})


def _for_each_channel(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))


def _statistics(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _for_each_channel(x), _for_each_channel(x)


def _like_first(x: Tensor, *rest: Any) -> Tensor:
    return torch.empty_like(x)


def _sums(gradient: Tensor, x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return (*_statistics(x), *_statistics(x))
