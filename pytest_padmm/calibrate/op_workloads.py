"""Turn a microbenchmark of an ATen op into calls that can be timed, one for each of its phases."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._torch import fused_ops
from ..timing.l2_flush import Workload

Phases = dict[str, Workload]
_BAGS = (2, 8, 32)


def random_tensor(device: str, dtype: str, *size: int) -> Tensor:
    """Return random values, since a GPU multiplies zeros faster."""
    wanted = getattr(torch, "float32" if dtype == "tf32" else dtype)
    drawn = wanted if wanted.itemsize > 1 else torch.bfloat16
    return torch.randn(size, device=device, dtype=drawn).to(wanted)


def with_backward(forward: Callable[[], Tensor], *inputs: Tensor) -> Phases:
    for each in inputs:
        each.requires_grad_()
    output = forward()
    gradient = torch.randn_like(output)
    backward = functools.partial(
        torch.autograd.grad, output, inputs, gradient, retain_graph=True, allow_unused=True
    )
    return {"forward": forward, "backward": backward}


def on_rows(device: str, op: str, rows: int, columns: int, dtype: str) -> Phases:
    x, y = (random_tensor(device, dtype, rows, columns) for _ in "xy")
    weight, bias = (random_tensor(device, dtype, columns) for _ in "wb")
    other = y.to(torch.bfloat16 if dtype == "float32" else torch.float32)
    labels, mask = torch.randint(columns, (rows,), device=device), x > 0
    differentiated: dict[str, Callable[[], Tensor]] = {
        "gelu": lambda: F.gelu(x),
        "silu": lambda: F.silu(x),
        "dropout": lambda: F.dropout(x, 0.1),
        "softmax": lambda: x.softmax(-1),
        "log_softmax": lambda: x.log_softmax(-1),
        "column_softmax": lambda: x.softmax(0),
        "layer_norm": lambda: F.layer_norm(x, (columns,), weight, bias),
        "rms_norm": lambda: F.rms_norm(x, (columns,), weight),
        "loss": lambda: F.nll_loss(x, labels),
    }
    if op in differentiated:
        return with_backward(differentiated[op], x, weight, bias)
    if op in ("sample", "fft", "histogram"):
        x = x.float().abs()
    calls: Phases = {
        "add": lambda: x + y,
        "copy": x.clone,
        "fill": lambda: x.fill_(1),
        "sum": x.sum,
        "cast": x.bfloat16,
        "scale": lambda: x * 3,
        "where": lambda: torch.where(mask, x, y),
        "broadcast_add": lambda: x + weight,
        "sliced": lambda: x[:, : columns // 2] * y[:, columns // 2 :],
        "broadcast_cast": lambda: x * other[:, :1],
        "swap_heads": lambda: x.view(8, -1, columns // 64, 64).transpose(1, 2).clone(
            memory_format=torch.contiguous_format
        ),
        "transpose": lambda: x.t().contiguous(),
        "mixed_transpose": lambda: x + other.view(columns, rows).t(),
        "mixed_mul": lambda: x * other,
        "convert": lambda: x.to(other.dtype),
        "rand": lambda: torch.rand_like(x),
        "cat": lambda: torch.cat([x, y], 1),
        "pad": lambda: F.pad(x, (0, 8)),
        "roll": lambda: x.roll(3, 1),
        "logsumexp": lambda: x.logsumexp(-1),
        "nonzero": mask.nonzero,
        "histogram": lambda: x.histc(64, 0, 4),
        "fft": lambda: torch.fft.rfft(x),
        "row_sum": lambda: x.sum(1),
        "column_sum": lambda: x.sum(0),
        "short_row_sum": lambda: x.sum(1),
        "short_column_sum": lambda: x.view(8, columns, -1).sum(1),
        "argmax": lambda: x.argmax(1),
        "variance": lambda: x.var(1),
        "safe_softmax": lambda: fused_ops.SAFE_SOFTMAX.get()(x, -1),
        "sample": lambda: x.multinomial(1),
        "cumsum": lambda: x.cumsum(-1),
        "column_cumsum": lambda: x.cumsum(0),
        "flat_cumsum": lambda: x.view(-1).cumsum(0),
        "sort": x.sort,
        "flat_sort": lambda: x.view(-1).sort(),
        "topk": lambda: x.topk(2 if columns < 1000 else 48),
        "unique": x.unique,
    }  # fmt: skip
    return {"forward": calls[op]}


def on_images(
    device: str, op: str, batch: int, channels: int, side: int, channels_last: bool, dtype: str
) -> Phases:
    x = random_tensor(device, dtype, batch, channels, side, side)
    if channels_last and op != "group_norm":  # which has no kernel for it
        x = x.contiguous(memory_format=torch.channels_last)
    weight, bias, mean, variance = (torch.ones(channels, device=device) for _ in range(4))
    if op == "frozen_batch_norm":
        return {"forward": lambda: F.batch_norm(x, mean, variance, weight, bias)}
    if op == "group_norm":
        weight, bias = weight.to(x.dtype), bias.to(x.dtype)
    calls: dict[str, Callable[[], Tensor]] = {
        "batch_norm": lambda: F.batch_norm(x, mean, variance, weight, bias, training=True),
        "group_norm": lambda: F.group_norm(x, 32, weight, bias),
        "max_pool": lambda: F.max_pool2d(x, *((3, 2, 1) if batch % 2 else (2, 2, 0))),
        "avg_pool": lambda: F.avg_pool2d(x, *((3, 1, 1) if batch % 2 else (2, 2, 0))),
        "nearest": lambda: F.interpolate(x, scale_factor=2),
        "bilinear": lambda: F.interpolate(x, scale_factor=2, mode="bilinear"),
    }
    return with_backward(calls[op], x, weight, bias)


def lookup(device: str, op: str, rows: int, width: int, count: int, dtype: str) -> Phases:
    table, values = (random_tensor(device, dtype, n, width) for n in (rows, count))
    index = torch.randint(rows, (count,), device=device)
    by_row = index[:, None].expand(count, width)
    if op == "embedding":
        return with_backward(lambda: F.embedding(index, table), table)
    if op == "embedding_bag":
        starts = torch.arange(0, count, _BAGS[count // 64 % len(_BAGS)], device=device)
        return with_backward(lambda: F.embedding_bag(index, table, starts, mode="sum"), table)
    each = torch.randint(rows, (count, width), device=device)
    calls: Phases = {
        "index": lambda: table[index],
        "gather": lambda: table.gather(0, each),
        "index_copy": lambda: table.index_copy_(0, index, values),
        "scatter": lambda: table.scatter_(0, by_row, values),
        "index_add": lambda: table.index_add_(0, index, values),
        "scatter_add": lambda: table.scatter_add_(0, by_row, values),
        "scatter_max": lambda: table.scatter_reduce_(0, by_row, values, "amax"),
        "index_put_add": lambda: table.index_put_((index,), values, accumulate=True),
    }
    return {"forward": calls[op]}


def tensor_list(device: str, op: str, count: int, size: int, dtype: str) -> Phases:
    lists = [list(random_tensor(device, dtype, count, size).abs()) for _ in range(4)]
    a, b, c, _ = lists
    steps = list(torch.ones(count, device=device))
    foreach = {name: each.get() for name, each in fused_ops.FOREACH.items()}
    shared: dict[str, Any] = {"lr": 1e-3, "weight_decay": 0.1, "maximize": False}
    adam = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False}
    sgd = {"momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False}
    calls: Phases = {
        "scale": lambda: foreach["_foreach_mul_"](a, 0.9),
        "add": lambda: foreach["_foreach_add_"](a, b),
        "sqrt": lambda: foreach["_foreach_sqrt"](a),
        "addcdiv": lambda: foreach["_foreach_addcdiv_"](a, b, c),
        "norm": lambda: foreach["_foreach_norm"](a),
        "adamw": lambda: foreach["_fused_adamw_"](*lists, [], steps, **shared, **adam),
        "sgd": lambda: foreach["_fused_sgd_"](a, b, c, **shared, **sgd),
    }
    return {"forward": calls[op]}


def recurrent_layer(
    device: str, op: str, steps: int, batch: int, hidden: int, layers: int, dtype: str
) -> Phases:
    x = random_tensor(device, dtype, steps, batch, hidden)
    kind = torch.nn.LSTM if op == "lstm" else torch.nn.GRU
    layer = kind(hidden, hidden, layers, device=device, dtype=x.dtype)
    return with_backward(lambda: layer(x)[0], x, *layer.parameters())
