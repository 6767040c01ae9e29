"""Give eager code on meta tensors the fused ops and the layouts that it gets on CUDA."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import counting, eager, fused_ops, private, simulating

# On CUDA their results are channels-last if their first tensor is.
_KEEP_LAYOUT = ("convolution", "batch_norm", "pool", "upsample")
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_RECURRENT_MODES = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}  # cuDNN's numbers
_GATES = (1, 1, 4, 3)


def as_on_cuda() -> private.Patch:
    composites: dict[str, Callable[..., Any]] = {
        "aten::dropout": _dropout,
        "aten::rms_norm": _rms_norm,
    }
    for name, mode in _RECURRENT_MODES.items():
        composites[f"aten::{name}.input"] = functools.partial(_recurrent, mode)
        composites[f"aten::{name}.data"] = functools.partial(_packed_recurrent, mode)
    metas = {fused_ops.RECURRENT_BACKWARD_NAME: _recurrent_gradients}
    return private.together(
        simulating.kernels("Meta", _uncompiled(metas)),
        simulating.kernels("AutogradMeta", _uncompiled(composites)),
        counting.intercept_kernels(_run),
    )


def _uncompiled(kernels: dict[str, Any]) -> dict[str, Any]:
    return {name: torch.compiler.disable(kernel) for name, kernel in kernels.items()}


def _run(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    result = op(*args, **kwargs)
    if op is fused_ops.RECURRENT.get().default and args[0].is_meta:
        return _with_reserve(simulating.named(op, args, kwargs), *result)
    if not _keeps_layout(op) or type(args[0]) is not Tensor or not args[0].is_meta:
        return result
    deciding = args[:3] if "convolution" in eager.op_name(op) else args[:1]
    if not any(map(_is_channels_last, deciding)):
        return result
    return eager.map_tensors(_as_channels_last, result)


@functools.cache
def _keeps_layout(op: Any) -> bool:
    return op.namespace == "aten" and any(part in eager.op_name(op) for part in _KEEP_LAYOUT)


def _is_channels_last(value: object) -> bool:
    if not isinstance(value, Tensor) or value.ndim not in _CHANNELS_LAST:
        return False
    return value.stride(1) == 1 and value.stride(-1) == value.shape[1] > 1


def _as_channels_last(tensor: Tensor) -> Tensor:
    if tensor.ndim not in _CHANNELS_LAST:
        return tensor
    return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.ndim])


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if not train or p == 0 or not x.numel():
        return x
    return x * 0 if p == 1 else torch.native_dropout(x, p, True)[0]


def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    if weight is not None and weight.dtype != x.dtype:  # which the fused kernel does not take
        return (_rms_norm(x.float(), shape, None, eps) * weight).to(x.dtype)
    return _RmsNorm.apply(x.contiguous(), shape, weight, eps)


class _RmsNorm(torch.autograd.Function):
    """The fused op, which autograd would take apart on any device but CUDA."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Any:
        with fused_ops.BELOW_AUTOGRAD.get()():
            result, scales = fused_ops.RMS_NORM.get()(x, shape, weight, eps)
        ctx.shape = shape
        ctx.save_for_backward(x, scales, weight)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, scales, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad[::2]
        found = fused_ops.RMS_NORM_BACKWARD.get()(gradient, x, ctx.shape, scales, weight, wanted)
        return found[0], None, found[1], None


def _recurrent(mode: int, x: Tensor, state: Any, weights: list[Tensor], *options: Any) -> Any:
    *shared, batch_first = options
    return _run_recurrent(mode, x, [], batch_first, state, weights, *shared)


def _packed_recurrent(mode: int, x: Tensor, batch_sizes: Tensor, *rest: Any) -> Any:
    return _run_recurrent(mode, x, batch_sizes.tolist(), False, *rest)


def _run_recurrent(
    mode: int, x: Tensor, batch_sizes: list[int], batch_first: bool, state: Any,
    weights: list[Tensor], has_biases: bool, layers: int, dropout: float, train: bool,
    bidirectional: bool,
) -> Any:  # fmt: skip
    hidden, cell = state if isinstance(state, (list, tuple)) else (state, None)
    size = (hidden if cell is None else cell).shape[-1]
    projected = hidden.shape[-1] if hidden.shape[-1] != size else 0
    each_pass = len(weights) // (layers * (2 if bidirectional else 1))
    output, hidden, last_cell, *_ = fused_ops.RECURRENT.get()(
        x, weights, each_pass, x.new_empty(0), hidden, cell, mode, size, projected, layers,
        batch_first, dropout, train, bidirectional, batch_sizes, None,
    )  # fmt: skip
    return (output, hidden) if cell is None else (output, hidden, last_cell)


def _with_reserve(given: dict[str, Any], output: Tensor, *results: Tensor) -> tuple[Tensor, ...]:
    """Add what cuDNN keeps for the backward pass: each layer's gates and its state."""
    hidden, cell, reserve, weights = results
    if given["train"]:
        size = output.nbytes * given["num_layers"] * (_GATES[given["mode"]] + 1)
        reserve = output.new_empty(size, dtype=torch.uint8)
    return output, hidden, cell, reserve, weights


def _recurrent_gradients(
    x: Tensor, weights: list[Tensor], _: int, __: Tensor, hidden: Tensor, cell: Any, *rest: Any
) -> Any:
    states = (torch.empty_like(each) for each in (x, hidden, hidden if cell is None else cell))
    return *states, list(map(torch.empty_like, weights))
