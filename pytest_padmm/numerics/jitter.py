"""Run eager with every rounding exaggerated, to see how far rounding alone moves a result.

Each op's result moves up or down at random by one unit in its last place. A sum moves
further, by the epsilon of its accumulator times the magnitude of what was summed.
"""

import math
from typing import Any

import torch

from .._torch import eager, ops

_TF32_EPSILON = 2.0**-10


class Jitter:
    """A handler for `eager.intercept`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = eager.op_name(op)
        operands = [t for t in eager.tensors(args) if t.is_floating_point()]
        if name in ops.COMPOUND and (parts := eager.decomposition(op)):
            with eager.intercept(self):
                return parts(*args, **kwargs)

        magnitudes = None
        if name in ops.SUMS and "out" not in kwargs:
            sizes = eager.map_tensors(_magnitude, args)
            magnitudes = op(*sizes, **{k: v for k, v in kwargs.items() if k != "dtype"})
        result = op(*args, **kwargs)
        if not operands or not _rounds(op, name, operands, result):
            return result

        sums = list(eager.tensors(magnitudes))
        for index, tensor in enumerate(eager.tensors(result)):
            if tensor.is_floating_point() and tensor.numel():
                terms = _terms(name, operands, tensor)
                summed = sums[index] if sums else None
                self._shake(tensor, terms, summed, name in ops.MATMULS and _may_use_tf32(tensor))
        return result

    def _shake(
        self, tensor: torch.Tensor, terms: float, summed: torch.Tensor | None, tf32: bool
    ) -> None:
        value = tensor.double()
        # Just over half an epsilon rounds to the next value of the dtype.
        step = value.abs() * (0.51 * torch.finfo(tensor.dtype).eps)
        if terms > 1 or summed is not None:
            reach = value.abs() * math.sqrt(terms) + (0 if summed is None else summed.abs())
            step += reach * (0.5 * torch.finfo(_accumulator(tensor.dtype)).eps)
        if tf32 and summed is not None:  # each term is rounded, whichever kernel eager chose
            step += summed.abs() * (2 * _TF32_EPSILON / math.sqrt(max(terms, 1)))
        if tensor.device not in self._generators:
            self._generators[tensor.device] = torch.Generator(tensor.device).manual_seed(self._seed)
        up = torch.empty_like(value, dtype=torch.bool)
        up.bernoulli_(generator=self._generators[tensor.device])
        tensor.copy_(value + torch.where(up, step, -step).nan_to_num_(0.0, 0.0, 0.0))


def _rounds(op: Any, name: str, operands: list[torch.Tensor], result: Any) -> bool:
    if op.is_view or torch.Tag.inplace_view in op.tags or name in ops.MOVES:
        return False
    if name in ops.COPIES:
        return bool(result.dtype.itemsize < operands[-1].dtype.itemsize)
    made = name.startswith("new_") or name.endswith("_like")
    drawn = name in ("bernoulli", "uniform", "normal")
    return not (made or drawn)


def _terms(name: str, operands: list[torch.Tensor], result: torch.Tensor) -> float:
    """About how many terms each element of a result sums."""
    if name in ops.MATMULS:
        return operands[-2].shape[-1]
    if name == "convolution":
        return operands[1][0].numel()
    return max(operand.numel() for operand in operands) / result.numel()


def _may_use_tf32(result: torch.Tensor) -> bool:
    allowed = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return bool(allowed and result.is_cuda and result.dtype == torch.float32)


def _accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _magnitude(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor.clone()
    return tensor.to(_accumulator(tensor.dtype)).abs()
