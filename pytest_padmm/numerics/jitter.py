"""Run eager with every rounding exaggerated, to see how far rounding alone moves each element.

Each op's result moves up or down by one unit in its last place. A sum moves further, in proportion
to the magnitude of what was summed. The direction is a hash of the value, so that equal values stay
equal, as they do under real rounding: a row that a large mask has flattened stays flat.
"""

import math
import random
from typing import Any

import torch

from .._torch import eager, ops
from ..tensors.guards import copy_into
from . import exactness, matmuls

_TF32_EPSILON = 2.0**-10
# What libraries promise for functions such as exp, in units in the last place.
_FUNCTION_ULPS = 2
_SHORTEST_TILE = 8


class Jitter:
    """A handler for `eager.intercept`.

    `kernel` is given when the function is a reference for some other kernel, whose result has that
    dtype. Such a kernel may round a matmul's terms to it, however finely the reference computes.
    """

    def __init__(self, seed: int, kernel: torch.dtype | None = None) -> None:
        self._random = random.Random(seed)
        self._kernel = kernel

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = eager.op_name(op)
        operands = [t for t in eager.tensors(args) if t.is_floating_point() and not t.is_meta]
        sums = name in ops.SUMS or _accumulates(op, name, args, kwargs)
        if not operands or not (sums or _rounds(op, name)):
            return op(*args, **kwargs)
        if name in ops.COMPOUND and (parts := eager.decomposition(op)):
            return self._in_parts(op, parts, args, kwargs)

        # These come first, since the op may overwrite its arguments.
        whole = name not in ops.SCALED_MATMULS and all(map(exactness.is_unrounded, operands))
        magnitudes = _magnitudes(op, args, kwargs) if sums and "out" not in kwargs else []
        unrounded = None
        if name in ops.ADDITIONS and operands[0].dtype.itemsize == 2 and "out" not in kwargs:
            unrounded = op(*eager.map_tensors(_widened, args), **kwargs)
        result = op(*args, **kwargs)

        results = list(eager.tensors(result))
        if "attention" in name and "backward" not in name:
            results = results[:1]  # the rest is bookkeeping for its backward kernel
        for index, tensor in enumerate(results):
            if not tensor.is_floating_point() or not tensor.numel() or tensor.is_meta:
                continue
            # A cast to fp8 is a part of the function's meaning, and no liberty of a compiler's.
            if name in ops.COPIES and not 1 < tensor.dtype.itemsize < operands[-1].dtype.itemsize:
                continue
            if tensor.layout == torch.strided and not (whole and exactness.is_unrounded(tensor)):
                value = tensor.to(_accumulator(tensor.dtype))
                summed = magnitudes[index] if magnitudes else None
                step = self._step(op, operands, tensor, value.abs(), summed)
                self._move(tensor, value, step, value if unrounded is None else unrounded)
        return result

    def _in_parts(self, op: Any, parts: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The values of the op's jittered parts, in the layout of its own result."""
        writes = eager.writes_arguments(op) or "batch_norm" in eager.op_name(op)
        copies = eager.map_tensors(torch.clone, (args, kwargs)) if writes else (args, kwargs)
        result = op(*args, **kwargs)
        with eager.intercept(self):
            jittered = parts(*copies[0], **copies[1])
        for own, part in zip(
            eager.leaves(result).values(), eager.leaves(jittered).values(), strict=False
        ):
            both = isinstance(own, torch.Tensor) and isinstance(part, torch.Tensor)
            if both and own.is_floating_point() and own.shape == part.shape and own is not part:
                own.copy_(part)
        return result

    def _step(
        self,
        op: Any,
        operands: list[torch.Tensor],
        result: torch.Tensor,
        size: torch.Tensor,
        summed: torch.Tensor | None,
    ) -> torch.Tensor:
        """How far each element of a result moves."""
        name, info = eager.op_name(op), torch.finfo(result.dtype)
        terms = _terms(name, operands, result)
        narrow = self._kernel not in (None, torch.float64)
        fine = torch.finfo(torch.float32 if narrow else size.dtype).eps
        # Just over half an epsilon rounds to the next value of the dtype.
        relative = 0.51 * info.eps
        if terms > 1 or summed is not None:
            relative += 0.5 * fine * math.sqrt(terms)
        elif name not in ops.CORRECTLY_ROUNDED:
            relative += _FUNCTION_ULPS * fine
        step = size * relative
        if summed is not None:
            coarse = self._term_error(name, operands, result, terms)
            step.add_(summed, alpha=0.5 * fine + coarse / math.sqrt(terms))
        elif name in ops.EXPONENTIALS:  # of their argument, which is multiplied by log2(e) first
            step.addcmul_(size, size.log().abs_().nan_to_num_(0.0, 0.0, 0.0), value=fine)
        elif name in ops.ABSOLUTELY_ACCURATE:
            step += _FUNCTION_ULPS * fine
        elif size.ndim and not _is_elementwise(op, name):
            # What it sums is unknown. The median stands for it, which no outlier moves.
            step.add_(size.median(-1, keepdim=True).values, alpha=0.5 * info.eps + 4 * fine)
        if result.dtype == torch.float16:
            step.add_(size.sign(), alpha=0.51 * info.eps * info.tiny)  # subnormals are coarser
        return step.nan_to_num_(0.0, 0.0, 0.0)

    def _term_error(
        self, name: str, operands: list[torch.Tensor], result: torch.Tensor, terms: float
    ) -> float:
        """The relative error of each term or partial sum, where a kernel may round those."""
        errors = [0.5 * torch.finfo(result.dtype).eps] if result.dtype.itemsize == 2 else [0.0]
        if name in ops.SCALED_MATMULS or _may_use_tf32(name, result):
            errors.append(2 * _TF32_EPSILON)  # tensor cores sum fp8 about as coarsely
        if self._kernel and name in ops.MATMULS and terms >= _SHORTEST_TILE:
            errors.append(0.5 * min(torch.finfo(self._kernel).eps, torch.finfo(torch.bfloat16).eps))
        return max(errors)

    def _move(
        self, tensor: torch.Tensor, value: torch.Tensor, step: torch.Tensor, key: torch.Tensor
    ) -> None:
        bits = key.view(torch.int64 if key.dtype == torch.float64 else torch.int32)
        half = 1 << (8 * bits.dtype.itemsize - 1)
        factor, offset = (self._random.randrange(-half, half) for _ in range(2))
        moved = step.copysign_((bits * (factor | 1)).add_(offset)).add_(value)
        # A probability stays one, which some kernels assert, and the lowest number stays finite.
        largest = torch.finfo(tensor.dtype).max
        limit = torch.where(value.abs() <= 1, 1.0, value.new_tensor(largest)).maximum(value.abs())
        copy_into(tensor, moved.clamp_(-limit, limit))


def _accumulates(op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return "index_put" in name and bool(eager.named_arguments(op, args, kwargs).get("accumulate"))


def _is_elementwise(op: Any, name: str) -> bool:
    in_place = eager.writes_arguments(op)
    return in_place or torch.Tag.pointwise in op.tags or name in ops.COPIES or "dropout" in name


def _rounds(op: Any, name: str) -> bool:
    if op.is_view or torch.Tag.inplace_view in op.tags or name in ops.MOVES:
        return False
    made = name.startswith("new_") or name.endswith("_like")
    return not (made or name in ("bernoulli", "uniform", "normal"))


def _magnitudes(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """For each result, the sum of the magnitudes of its terms."""
    def magnitude(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(_accumulator(value.dtype)).abs() if value.is_floating_point() else value

    if given := eager.special_matmul(op, args, kwargs):
        return [matmuls.magnitudes(given).float()]
    if eager.op_name(op) in ops.MATMULS:  # an `out_dtype` is for half operands only
        op, args = getattr(torch, eager.op_name(op)), tuple(eager.tensors(args))
    kept = {k: abs(v) if k in ("alpha", "beta") else v for k, v in kwargs.items() if "dtype" not in k}
    return [each.abs() for each in eager.tensors(op(*eager.map_leaves(magnitude, args), **kept))]


def _terms(name: str, operands: list[torch.Tensor], result: torch.Tensor) -> float:
    """About how many terms each element of a result sums."""
    if name in ops.SCALED_MATMULS or name in ops.GROUPED_MATMULS:
        return max(operands[0].shape[-1], 1)
    if name in ops.MATMULS:
        return max(operands[-2].shape[-1], 1)
    if name == "convolution":
        return max(operands[1][0].numel(), 1)
    if name == "convolution_backward" and result.ndim > 1:
        return max(operands[0].numel() * operands[2][0].numel() / result.numel(), 1)
    return max(max(operand.numel() for operand in operands) / result.numel(), 1)


def _may_use_tf32(name: str, result: torch.Tensor) -> bool:
    if not result.is_cuda or result.dtype != torch.float32:
        return False
    if name.startswith("convolution"):
        return bool(torch.backends.cudnn.conv.fp32_precision == "tf32")  # type: ignore[attr-defined]
    return name in ops.MATMULS and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
