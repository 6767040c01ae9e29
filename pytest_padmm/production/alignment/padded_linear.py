"""Compute `F.linear` with aligned matmuls only, from a weight that stays as it is.

Activations and their gradients are padded with `cat`. A reduction such as a norm or a softmax then
writes straight into the padded tensor, where a pad would be a kernel of its own. And few views lie
between the matmul and a loss: with two more, the forward pass would store the log-softmax too.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from ..._torch import modules
from ...rules.rounding import VECTOR_BYTES
from ..reductions import odd_rows
from .linear_forms import LinearForm

_SPLIT_MULTIPLE = 64
_in_function_transform = modules.IN_FUNCTION_TRANSFORM.get()


def padded_linear(
    form: LinearForm,
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padded: tuple[int, int],
    contiguous: bool,
) -> Tensor:
    """Multiply a matrix by an (n, k) weight. `padded` is the padded k and n.

    The result has gaps between its rows only if it needs no gradient and `contiguous` is false.
    """
    if torch.compiler.is_compiling() and rows.is_cuda:
        _speed_up_reductions()
    if form == "transposed":
        return _with_bias(_transposed(rows, weight), bias)
    if form == "folded":
        return _with_bias(_folded(rows, weight, padded[0] // weight.shape[1]), bias)

    multiply = _split if form == "split" else _padded
    output, n = multiply(rows, weight, bias, *padded), weight.shape[0]
    if n == padded[1]:
        return output
    if output.requires_grad and torch.compiler.is_compiling() and not _in_function_transform():
        return _Narrow.apply(output, n)  # type: ignore[no-any-return]
    return _narrowed(output, n) if contiguous or output.requires_grad else output[:, :n]


def _padded(rows: Tensor, weight: Tensor, bias: Tensor | None, k: int, n: int) -> Tensor:
    """Copy the whole weight into a padded one."""
    more_n, more_k = n - weight.shape[0], k - weight.shape[1]
    if weight.stride(1) == 1:
        weight = F.pad(weight, (0, more_k, 0, more_n))
    else:  # a copy that also transposes is several times slower
        weight = F.pad(weight.t(), (0, more_n, 0, more_k)).t()
    if bias is not None and more_n:
        bias = F.pad(bias, (0, more_n))
    return F.linear(_widened(rows, k), weight, bias)


def _split(rows: Tensor, weight: Tensor, bias: Tensor | None, k: int, n: int) -> Tensor:
    """Pad only the weight's last few rows. Inductor has both matmuls write into one buffer."""
    last = weight.shape[0] % _SPLIT_MULTIPLE
    sizes = [weight.shape[0] - last, last]
    weights = torch.split(weight, sizes)
    biases = (None, None) if bias is None else torch.split(bias, sizes)
    main = F.linear(rows, weights[0], biases[0])
    return torch.cat([main, _padded(rows, weights[1], biases[1], k, n - sizes[0])], 1)


def _transposed(rows: Tensor, weight: Tensor) -> Tensor:
    """Compute the transposed product, whose rows have the length of the padded batch."""
    count = rows.shape[0]
    if more := -count % (VECTOR_BYTES // weight.dtype.itemsize):
        rows = F.pad(rows, (0, 0, 0, more))
    return F.linear(weight, rows)[:, :count].t().clone(memory_format=torch.contiguous_format)


def _folded(rows: Tensor, weight: Tensor, factor: int) -> Tensor:
    """Read `factor` rows of the weight as one aligned row, against a block-diagonal input.

    That is `factor` times the arithmetic, which is free while the matmul waits for memory.
    """
    count, (n, k) = rows.shape[0], weight.shape
    diagonal = torch.eye(factor, dtype=torch.bool, device=rows.device)[:, :, None]
    blocks = torch.where(diagonal, rows[:, None, None, :], 0).reshape(count * factor, factor * k)
    output = F.linear(blocks, weight.reshape(n // factor, factor * k))
    return output.view(count, factor, n // factor).transpose(1, 2).reshape(count, n)


def _widened(rows: Tensor, width: int) -> Tensor:
    more = width - rows.shape[1]
    return torch.cat([rows, rows.new_zeros(rows.shape[0], more)], 1) if more else rows


def _narrowed(rows: Tensor, width: int) -> Tensor:
    return rows[:, :width].clone(memory_format=torch.contiguous_format)


class _Narrow(torch.autograd.Function):
    """Cut the padding off, and pad the gradient with `cat`."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, width: int) -> Tensor:
        ctx.width = rows.shape[1]
        return _narrowed(rows, width)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _widened(gradient, ctx.width), None


def _with_bias(output: Tensor, bias: Tensor | None) -> Tensor:
    return output if bias is None else output + bias.to(output.dtype)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _speed_up_reductions() -> None:
    """Turn on the faster reductions. Dynamo calls this while it traces."""
    odd_rows.speed_up_reductions(_was_traced_here)


def _was_traced_here(node: Node) -> bool:
    return __file__ in (node.meta.get("stack_trace") or "")
