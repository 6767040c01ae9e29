"""Multiply by a padded weight, in ops for which Inductor adds no pass over an activation.

Activations and their gradients are padded with `cat`. A reduction such as a norm or a softmax then
writes straight into the padded tensor, where a pad would be a kernel of its own. And few views lie
between the matmul and a loss: with two more, the forward pass would store the log-softmax too.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from .._torch import odd_rows


def padded_linear(
    input: Tensor, matrix: Tensor, bias: Tensor | None, n: int, contiguous: bool
) -> Tensor:
    """The first `n` outputs. They have gaps only if not `contiguous`, and with no gradient."""
    if torch.compiler.is_compiling() and input.is_cuda:
        _speed_up_reductions()
    rows = input.reshape(-1, input.shape[-1])
    output = F.linear(_widened(rows, matrix.shape[1]), matrix, bias)
    if n < matrix.shape[0] and output.requires_grad:
        output = _Narrow.apply(output, n)
    elif n < matrix.shape[0]:
        output = _narrowed(output, n) if contiguous else output[:, :n]
    return output.view(*input.shape[:-1], n)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _speed_up_reductions() -> None:
    """Dynamo calls it while tracing, and leaves it out of the graph."""
    odd_rows.speed_up_beside(_was_traced_here)


def _was_traced_here(node: Node) -> bool:
    return __file__ in (node.meta.get("stack_trace") or "")


def _widened(rows: Tensor, width: int) -> Tensor:
    more = width - rows.shape[1]
    return torch.cat([rows, rows.new_zeros(rows.shape[0], more)], 1) if more else rows


def _narrowed(rows: Tensor, width: int) -> Tensor:
    return rows[:, :width].clone(memory_format=torch.contiguous_format)


class _Narrow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, width: int) -> Tensor:
        ctx.width = rows.shape[1]
        return _narrowed(rows, width)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _widened(gradient, ctx.width), None
