"""Run eager with every rounding exaggerated, to see how far rounding alone moves each element.

Each op's result moves up or down by one unit in its last place. A sum moves further, in proportion
to the magnitude of what was summed. The direction is a hash of the value, so that equal values stay
equal, as they do under real rounding: a row that a large mask has flattened stays flat.
"""

import math
import random
from typing import Any, NamedTuple

import torch

from .._torch import eager, ops
from ..tensors.guards import copy_into
from . import chunks, exactness, matmuls
from .allowance import zero_nonfinite_
from .snapshot import has_values

_TF32_EPSILON = 2.0**-10
# What libraries promise for functions such as exp, in units in the last place.
_FUNCTION_ULPS = 2
_SHORTEST_TILE = 8


class Jitter:
    """A handler for `eager.intercept`.

    If the function is only a reference for some other kernel, `kernel` is that kernel's result
    dtype. The kernel may round a matmul's terms to it, however precisely the reference computes.
    """

    def __init__(self, seed: int, kernel: torch.dtype | None = None) -> None:
        self._random = random.Random(seed)
        self._kernel = kernel

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = eager.op_name(op)
        operands = [t for t in eager.tensors(args) if _is_movable(t)]
        sums = name in ops.SUMS or _accumulates(op, name, args, kwargs)
        if not operands or not (sums or _rounds(op, name)):
            return op(*args, **kwargs)
        if name in ops.COMPOUND and (parts := eager.decomposition(op)):
            return self._run_decomposed(op, parts, args, kwargs)

        # These come first, since the op may overwrite its arguments.
        whole = name in ops.COUNTING and all(map(exactness.is_unrounded, operands))
        magnitudes = _magnitudes(op, args, kwargs) if sums and "out" not in kwargs else []
        unrounded = None
        if name in ops.ADDITIONS and operands[0].dtype.itemsize == 2 and "out" not in kwargs:
            widened = eager.map_tensors(lambda t: t.float() if t.is_floating_point() else t, args)
            unrounded = op(*widened, **kwargs)
        result = op(*args, **kwargs)

        results = list(eager.tensors(result)) or eager.written(op, args, kwargs)
        if "attention" in name and "backward" not in name:
            results = results[:1]  # the rest is bookkeeping for its backward kernel
        for index, tensor in enumerate(results):
            if not _is_movable(tensor) or not tensor.numel():
                continue
            # A cast to fp8 is part of the function's meaning, so no compiler may skip it.
            if name in ops.COPIES and not 1 < tensor.dtype.itemsize < operands[-1].dtype.itemsize:
                continue
            if not (whole and exactness.is_unrounded(tensor)):
                summed = magnitudes[index] if magnitudes else None
                self._move(tensor, self._step(op, operands, tensor, summed), unrounded)
        return result

    def opaque(self, result: Any) -> Any:
        """Move the result of a higher-order op, whose inner ops cannot be intercepted."""
        for tensor in eager.tensors(result):
            if _is_movable(tensor) and tensor.numel():
                sum_eps = torch.finfo(_accumulator(tensor.dtype)).eps
                relative = 0.51 * torch.finfo(tensor.dtype).eps + 4 * sum_eps
                self._move(tensor, _unknown_step(tensor, relative, sum_eps), None)
        return result

    def _run_decomposed(
        self, op: Any, parts: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run the op, and overwrite its result with that of its jittered decomposition."""
        # Batch norm writes its running statistics, though its schema does not say so.
        statistics = "batch_norm" in eager.op_name(op) and "backward" not in eager.op_name(op)
        own_args, own_kwargs = args, kwargs
        if statistics or eager.writes_arguments(op):
            own_args, own_kwargs = eager.map_tensors(torch.clone, (args, kwargs))
        result = op(*args, **kwargs)
        with eager.intercept(self):
            jittered = parts(*own_args, **own_kwargs)
        pairs = [*zip(eager.leaves(result).values(), eager.leaves(jittered).values(), strict=False)]
        if statistics:
            pairs += zip(args[3:5], own_args[3:5], strict=True)
        for own, part in pairs:
            both = isinstance(own, torch.Tensor) and isinstance(part, torch.Tensor)
            if both and own.is_floating_point() and own.shape == part.shape and own is not part:
                copy_into(own, part)
        return result

    def _step(
        self,
        op: Any,
        operands: list[torch.Tensor],
        result: torch.Tensor,
        summed: torch.Tensor | None,
    ) -> "_Step":
        name, info = eager.op_name(op), torch.finfo(result.dtype)
        terms = _terms(name, operands, result)
        narrow = self._kernel not in (None, torch.float64)
        sum_eps = torch.finfo(torch.float32 if narrow else _accumulator(result.dtype)).eps
        # Just over half an epsilon rounds to the next value of the dtype.
        relative = 0.51 * info.eps
        if terms > 1 or summed is not None:
            relative += 0.5 * sum_eps * math.sqrt(terms)
        elif name not in ops.CORRECTLY_ROUNDED:
            relative += _FUNCTION_ULPS * sum_eps

        if summed is not None:
            coarse = self._term_error(name, operands, result, terms)
            return _Step(relative, summed, 0.5 * sum_eps + coarse / math.sqrt(terms))
        if name in ops.EXPONENTIALS:  # their argument is multiplied by log2(e) first
            return _Step(relative, by_logarithm=sum_eps)
        if name in ops.RELATIVELY_ACCURATE or "dropout" in name:
            return _Step(relative)
        if torch.Tag.pointwise in op.tags:
            # A fast formula may subtract inside, so that a result near zero is not more exact.
            argument = operands[0].to(result.device, _accumulator(result.dtype))
            return _Step(relative, argument.abs().clamp_(max=1), _FUNCTION_ULPS * sum_eps)
        return _unknown_step(result, relative, sum_eps)

    def _term_error(
        self, name: str, operands: list[torch.Tensor], result: torch.Tensor, terms: float
    ) -> float:
        """Return the relative error of each term or partial sum, if a kernel may round those."""
        errors = [0.5 * torch.finfo(result.dtype).eps] if result.dtype.itemsize == 2 else [0.0]
        if name in ops.SCALED_MATMULS or _may_use_tf32(name, result):
            errors.append(2 * _TF32_EPSILON)  # tensor cores sum fp8 about as coarsely
        if self._kernel and name in ops.MATMULS and terms >= _SHORTEST_TILE:
            errors.append(0.5 * min(torch.finfo(self._kernel).eps, torch.finfo(torch.bfloat16).eps))
        return max(errors)

    def _move(self, tensor: torch.Tensor, step: "_Step", unrounded: torch.Tensor | None) -> None:
        """Move each element in place, up or down by a hash of its value.

        If given, `unrounded` is hashed instead: it separates values that a narrow dtype made equal.
        """
        info, wide = torch.finfo(tensor.dtype), _accumulator(tensor.dtype)
        half = 1 << (8 * wide.itemsize - 1)
        factor, offset = (self._random.randrange(-half, half) for _ in range(2))
        scale = tensor if step.of is None else step.of.expand(tensor.shape)
        hashed = tensor if unrounded is None else unrounded.expand(tensor.shape)
        for target, of, key in chunks.split(tensor, scale, hashed):
            value = target.to(wide)
            size = value.abs()
            moved = size * step.relative
            if step.of is not None:
                moved.add_(of, alpha=step.share)
            if step.by_logarithm:
                moved.addcmul_(size, zero_nonfinite_(size.log().abs_()), value=step.by_logarithm)
            if tensor.dtype == torch.float16:
                moved.add_(size.sign(), alpha=0.51 * info.eps * info.tiny)  # subnormals are coarser
            bits = key.to(wide).view(torch.int64 if wide == torch.float64 else torch.int32)
            zero_nonfinite_(moved).copysign_((bits * (factor | 1)).add_(offset)).add_(value)
            # Keep finite values finite, and probabilities at most 1, which some kernels assert.
            limit = torch.full_like(size, info.max)
            if step.of is None:
                limit.masked_fill_(size <= 1, 1)
            limit = limit.maximum(size)
            copy_into(target, moved.clamp_(-limit, limit))


class _Step(NamedTuple):
    """The distance to move an element: `relative` times itself, plus `share` times `of`."""

    relative: float
    of: torch.Tensor | None = None
    share: float = 0.0
    by_logarithm: float = 0.0  # a share of itself for each unit of its logarithm


def _unknown_step(result: torch.Tensor, relative: float, sum_eps: float) -> _Step:
    """Assume that the op sums. A row's median, which no outlier moves, stands for the terms."""
    sizes = result.to(_accumulator(result.dtype)).abs()
    if sizes.ndim:
        sizes = sizes.sort(-1).values.narrow(-1, sizes.shape[-1] // 2, 1)
    return _Step(relative, sizes, 0.5 * torch.finfo(result.dtype).eps + 4 * sum_eps)


def _is_movable(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and has_values(tensor)


def _accumulates(op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return "index_put" in name and bool(eager.named_arguments(op, args, kwargs).get("accumulate"))


def _rounds(op: Any, name: str) -> bool:
    if op.is_view or torch.Tag.inplace_view in op.tags or name in ops.MOVES:
        return False
    made = name.startswith("new_") or name.endswith("_like")
    return not (made or name in ("bernoulli", "uniform", "normal"))


def _magnitudes(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Return the sum of the magnitudes of the terms, for each of the op's results."""

    def magnitude(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if not value.is_floating_point():
            return value.clone()
        return value.to(_accumulator(value.dtype), copy=True).abs_()

    if given := eager.special_matmul(op, args, kwargs):
        return [matmuls.magnitudes(given).float()]
    if eager.op_name(op) in ops.MATMULS:  # an `out_dtype` is for half operands only
        op, args = getattr(torch, eager.op_name(op)), tuple(eager.tensors(args))
    kept = {
        k: abs(v) if k in ("alpha", "beta") else v for k, v in kwargs.items() if "dtype" not in k
    }
    return [each.abs_() for each in eager.tensors(op(*eager.map_leaves(magnitude, args), **kept))]


def _terms(name: str, operands: list[torch.Tensor], result: torch.Tensor) -> float:
    """Estimate how many terms each element of a result sums."""
    if name in ops.SCALED_MATMULS or name in ops.GROUPED_MATMULS:
        return max(operands[0].shape[-1], 1)
    if "foreach" in name:
        return 1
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
