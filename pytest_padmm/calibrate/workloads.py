"""Turn a microbenchmark into calls that can be timed, one for each of its phases."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from .._torch import fused_ops, ops
from . import op_workloads
from .cases import Microbenchmark
from .op_workloads import Phases, random_tensor, with_backward

aten = torch.ops.aten
_BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def build(case: Microbenchmark, device: str) -> Phases:
    """Return the case's calls, and set this process's TF32 switches for it."""
    tf32 = case.params.get("dtype") == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    return _FAMILIES[case.family](device, **case.params)


def _matmul(
    device: str, m: int, k: int, n: int, dtype: str, layout: str,
    bias: int = 0, batch: int = 0, groups: int = 0,
) -> Phases:  # fmt: skip
    def operand(letter: str, rows: int, columns: int, count: int = batch) -> Tensor:
        lead = [count] if count else []
        if letter == "t":
            return random_tensor(device, dtype, *lead, columns, rows).mT
        return random_tensor(device, dtype, *lead, rows, columns)

    if groups:  # the m rows are shared out; in a weight's gradient they are what is summed
        ends = torch.arange(1, groups + 1, device=device, dtype=torch.int32) * (m // groups)
        if layout == "tn":
            a, b = operand("t", k, m), operand("n", m, n)
        else:
            a, b = operand("n", m, k), operand(layout[1], k, n, groups)
        return {"forward": lambda: F.grouped_mm(a, b, offs=ends)}
    a, b = operand(layout[0], m, k), operand(layout[1], k, n)
    if dtype == "int8":
        return {"forward": functools.partial(ops.INT_MM_FUNCTION.get(), a, b)}
    if dtype.startswith("float8"):
        one, scaled_mm = torch.ones((), device=device), ops.SCALED_MM_FUNCTION.get()
        return {"forward": lambda: scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)}
    if bias:
        return {"forward": functools.partial(torch.addmm, random_tensor(device, dtype, n), a, b)}
    return {"forward": lambda: a @ b}


def _convolution(
    device: str, batch: int, inputs: int, outputs: int, size: list[int], kernel: list[int],
    stride: int, groups: int, channels_last: bool, padding: int, dtype: str,
) -> Phases:  # fmt: skip
    x = random_tensor(device, dtype, batch, inputs, *size)
    weight = random_tensor(device, dtype, outputs, inputs // groups, *kernel)
    if channels_last:
        layout = torch.channels_last if len(size) == 2 else torch.channels_last_3d
        x, weight = (each.contiguous(memory_format=layout) for each in (x, weight))
    rank = len(size)
    options = ([stride] * rank, [padding] * rank, [1] * rank, False, [0] * rank, groups)
    forward = functools.partial(aten.convolution, x, weight, None, *options)
    backward = functools.partial(
        aten.convolution_backward, torch.randn_like(forward()), x, weight, None, *options
    )
    phases: Phases = {"forward": forward, "weight_gradient": lambda: backward([False, True, False])}
    if inputs > 3:  # nobody asks for the gradient of an image
        phases["input_gradient"] = lambda: backward([True, False, False])
    return phases


def _attention(
    device: str, backend: str, dtype: str, batch: int, heads: int, queries: int, head_size: int,
    keys: int = 0, groups: int = 0, causal: int = 0, bias: int = 0, dropout: int = 0,
) -> Phases:  # fmt: skip
    keys = keys or queries
    q, k, v = (
        random_tensor(device, dtype, batch, length, count, head_size)
        .transpose(1, 2)
        .requires_grad_()
        for length, count in [(queries, heads), *[(keys, groups or heads)] * 2]
    )
    inputs, mask = [q, k, v], None
    if bias:
        mask = random_tensor(device, dtype, batch, heads if bias == 2 else 1, queries, keys)
        if bias == 2:
            inputs.append(mask.requires_grad_())

    def forward() -> Tensor:
        with sdpa_kernel(_BACKENDS[backend]):
            return F.scaled_dot_product_attention(
                q, k, v, mask, 0.1 * dropout, bool(causal), enable_gqa=bool(groups)
            )

    if backend == "cudnn" and head_size > 128:  # only some releases have its backward pass
        return {"forward": torch.no_grad()(forward)}
    return with_backward(forward, *inputs) if queries > 16 else {"forward": forward}


def _flex_attention(
    device: str, batch: int, heads: int, queries: int, keys: int, head_size: int, window: int
) -> Phases:
    q, k, v = (
        random_tensor(device, "bfloat16", batch, heads, length, head_size)
        for length in (queries, keys, keys)
    )
    mask = window_mask(device, queries, keys, window)
    forward = functools.partial(_compiled_flex_attention(), q, k, v, block_mask=mask)
    if queries < keys:
        return {"forward": forward}
    for each in (q, k, v):
        each.requires_grad_()
    gradient = torch.randn_like(q)
    return {"forward": forward, "both": lambda: torch.autograd.grad(forward(), (q, k, v), gradient)}


def window_mask(device: str, queries: int, keys: int, window: int) -> BlockMask:
    """Return a causal mask. Its window is a tensor, so that all windows share one kernel."""
    reach = torch.full((), window, device=device)

    def keeps(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        distance = query + (keys - queries) - key
        return (distance >= 0) & (distance < reach)

    return create_block_mask(keeps, None, None, queries, keys, device)


@functools.cache
def _compiled_flex_attention() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def _weight_only_matmul(device: str, m: int, k: int, n: int, bits: int) -> Phases:
    x = random_tensor(device, "bfloat16", m, k)
    if bits == 8:
        weight, scales = random_tensor(device, "int8", n, k), random_tensor(device, "bfloat16", n)
        return {"forward": lambda: fused_ops.INT8_WEIGHT_MM.get()(x, weight, scales)}
    packed = torch.randint(1 << 30, (n // 8, k // 128, 32, 4), device=device, dtype=torch.int32)
    scales = random_tensor(device, "bfloat16", k // 128, n, 2)
    return {"forward": lambda: fused_ops.INT4_WEIGHT_MM.get()(x, packed, 128, scales)}


def _chain(step: Callable[[Tensor], Tensor], times: int, dtype: torch.dtype) -> Any:
    """Repeat a step. It must read its argument once, or each repeat doubles the lowering time."""

    def chain(x: Tensor, y: Tensor, w: Tensor, index: Tensor) -> Tensor:
        z = x.to(dtype)
        for _ in range(times):
            z = step(z)
        return z.to(x.dtype)

    return chain


def _add_mixed_layouts(x: Tensor, y: Tensor) -> Tensor:
    """Add a channels-last batch and a channels-first one."""
    return y.view(32, -1, y.shape[1]).float() + x.view(32, x.shape[1], -1).mT


# Each takes two matrices, a float32 row, and an index for each row.
FUSED: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = {
    "add": lambda x, y, w, i: x + y,
    "bias": lambda x, y, w, i: (x + w).to(x.dtype),
    "pad": lambda x, y, w, i: F.pad(x, (0, 7)),
    "unpad": lambda x, y, w, i: x[:, :-2] * 2,
    "cast": lambda x, y, w, i: x.float(),
    "transpose": lambda x, y, w, i: x.t().contiguous(),
    "channels_last": lambda x, y, w, i: x.view(32, -1, len(w)).mT.float().contiguous(),
    "few_channels_last": lambda x, y, w, i: x.view(-1, 4, 8 * len(w)).mT.float().contiguous(),
    "mixed_add": lambda x, y, w, i: _add_mixed_layouts(x, y) * w,
    "mixed_layer_norm": lambda x, y, w, i: F.layer_norm(_add_mixed_layouts(x, y), w.shape, w, w),
    "gelu": lambda x, y, w, i: F.gelu(x),
    "gelu_tanh": lambda x, y, w, i: F.gelu(x, approximate="tanh"),
    "swiglu": lambda x, y, w, i: F.silu(x) * y,
    "rotate": lambda x, y, w, i: x + torch.cat(x.view(-1, 64).chunk(2, 1)[::-1], 1).view_as(x),
    "gather": lambda x, y, w, i: x[i],
    "scatter": lambda x, y, w, i: y.float().index_put((i,), x.float(), accumulate=True),
    "scatter_few": lambda x, y, w, i: w[:512].index_put(
        ((y * 4).long() % 512,), x.float(), accumulate=True
    ),
    "dropout": lambda x, y, w, i: F.dropout(x, 0.1) + y,
    "max_pool": lambda x, y, w, i: F.max_pool2d(
        x.view(-1, 64, 64, 64).permute(0, 3, 1, 2), 3, 2, 1
    ),
    "multiply_adds": _chain(lambda z: z * 0.9 + 0.1, 48, torch.float32),
    "exps": _chain(lambda z: (-z).exp(), 12, torch.float32),
    "tanhs": _chain(torch.tanh, 8, torch.float32),
    "erfs": _chain(torch.erf, 8, torch.float32),
    "divisions": _chain(lambda z: 1 / (z + 3), 12, torch.float32),
    "sines": _chain(torch.sin, 4, torch.float32),
    "multiply_adds_float64": _chain(lambda z: z * 0.9 + 0.1, 32, torch.float64),
    "exps_float64": _chain(lambda z: (-z).exp(), 4, torch.float64),
    "tanhs_float64": _chain(torch.tanh, 4, torch.float64),
    "casts_float64": _chain(lambda z: z * 0.3, 1, torch.float64),
    "layer_norm": lambda x, y, w, i: F.layer_norm(x.float(), w.shape, w, w).to(x.dtype),
    "rms_norm": lambda x, y, w, i: F.rms_norm(x.float(), w.shape, w).to(x.dtype),
    "bias_gelu": lambda x, y, w, i: F.gelu(x + w).to(x.dtype),
    "softmax_dropout": lambda x, y, w, i: F.dropout((x + w).softmax(-1), 0.1),
    "batch_norm": lambda x, y, w, i: F.batch_norm(x, None, None, w, w, True).relu(),
    "cross_entropy": lambda x, y, w, i: F.cross_entropy(x.float(), i),
    "softmax": lambda x, y, w, i: x.softmax(-1),
    "sum": lambda x, y, w, i: x.sum(),
    "row_sum": lambda x, y, w, i: x.sum(1),
    "column_sum": lambda x, y, w, i: x.sum(0),
}


def fused_arguments(device: str, rows: int, columns: int, backward: bool) -> list[Tensor]:
    x, y = (random_tensor(device, "bfloat16", rows, columns) for _ in "xy")
    w, index = (
        random_tensor(device, "float32", columns),
        torch.randint(rows, (rows,), device=device),
    )
    return [x.requires_grad_(backward), y, w.requires_grad_(backward), index]


@functools.cache
def _compile(op: str, dynamic: bool) -> Callable[..., Tensor]:
    # With a code object of its own, a function finds none of the other's graphs.
    fn: Any = FUSED[op]
    own = types.FunctionType(fn.__code__.replace(), fn.__globals__, closure=fn.__closure__)
    return torch.compile(own, dynamic=dynamic, fullgraph=True)


def _compiled(
    device: str, op: str, rows: int, columns: int, backward: bool, dynamic: bool = False
) -> Phases:
    arguments = fused_arguments(device, rows, columns, backward)
    forward = functools.partial(_compile(op, dynamic), *arguments)
    if not backward:
        return {"forward": forward}
    gradient = torch.randn_like(forward())
    inputs = [each for each in arguments if each.requires_grad]
    # A compiled backward pass reuses what the forward pass saved, so it runs only once for each.
    return {"both": lambda: torch.autograd.grad(forward(), inputs, gradient, allow_unused=True)}


_FAMILIES: dict[str, Callable[..., Phases]] = {
    "matmul": _matmul,
    "weight-only matmul": _weight_only_matmul,
    "aten": op_workloads.on_rows,
    "image": op_workloads.on_images,
    "lookup": op_workloads.lookup,
    "tensor list": op_workloads.tensor_list,
    "recurrent": op_workloads.recurrent_layer,
    "flex attention": _flex_attention,
    "convolution": _convolution,
    "attention": _attention,
    "compiled": _compiled,
}
