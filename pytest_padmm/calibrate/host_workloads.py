"""Microbenchmarks of the host: steps whose tensors are so small that only launching takes time."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

HostWorkload = Callable[[], Any]
_WIDTH = 64


def _tensor(*size: int) -> torch.Tensor:
    return torch.randn(size or (_WIDTH, _WIDTH), device="cuda", dtype=torch.bfloat16)


class _Layer(nn.Module):
    """A layer that launches mostly one kind of kernel."""

    def __init__(self, kind: str, repeats: int = 1) -> None:
        super().__init__()
        self.kind, self.repeats = kind, repeats
        self.linear, self.norm = nn.Linear(_WIDTH, _WIDTH, bias=False), nn.LayerNorm(_WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.repeats):
            x = self._once(x)
        return x

    def _once(self, x: torch.Tensor) -> Any:
        match self.kind:
            case "matmul":
                return self.linear(x)
            case "block":
                return x + F.gelu(self.linear(self.norm(x)))
            case "norm":  # across both axes, which keeps its kernels from fusing
                return self.norm(x).softmax(0)
            case "attention":
                heads = x.view(1, 1, _WIDTH, _WIDTH)
                return F.scaled_dot_product_attention(heads, heads, heads).view_as(x)
            case "sort":  # of a long row, which takes many kernels
                return x.view(-1).repeat(4).sort().values[: x.numel()].view_as(x)
            case "library":
                return torch.kthvalue(x, 3, keepdim=True).values.expand_as(x)
        return x.view(-1, 8).t().t()[:, :8].reshape(_WIDTH, _WIDTH)


class _Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(_WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = x.to(torch.float32)
        return self.weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(
            x.dtype
        )


class _Decoder(nn.Module):
    """A layer with a model's variety of ops and modules, which no cache of the CPU holds."""

    def __init__(self, bias: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList([_Norm(), nn.LayerNorm(_WIDTH) if bias else _Norm()])
        self.linears = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH, bias) for _ in range(6))
        self.activation, self.dropout = nn.SiLU(), nn.Dropout(0.0)

    def forward(self, rows: torch.Tensor) -> Any:
        x = rows.view(2, -1, _WIDTH)
        normed, heads = self.norms[0](x), (*x.shape[:-1], 1, _WIDTH)
        q, k, v = (linear(normed).view(heads).transpose(1, 2) for linear in self.linears[:3])
        angles = torch.arange(_WIDTH, device=x.device)[None, None].float().cos().to(x.dtype)
        q, k = (t * angles + torch.cat([-t[..., 32:], t[..., :32]], dim=-1) for t in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        x = x + self.dropout(self.linears[3](mixed.contiguous().reshape(x.shape)))
        hidden = self.activation(self.linears[4](self.norms[1](x)))
        return (x + self.dropout(self.linears[5](hidden))).view_as(rows)


def _new_layer(kind: str, repeats: int = 1) -> nn.Module:
    match kind:
        case "decoder" | "biased":
            return _Decoder(bias=kind == "biased")
        case "encoder":
            return nn.TransformerEncoderLayer(_WIDTH, 1, _WIDTH, activation="gelu")
        case "convolution":
            layers = (nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
            return nn.Sequential(nn.Unflatten(1, (16, 2, 2)), *layers, nn.Flatten())
    return _Layer(kind, repeats)


def _stack(
    kind: str, depth: int, way: str, trains: bool = False, shares: bool = False
) -> HostWorkload:
    """Return the step of a stack of layers. With `shares`, one layer is used throughout."""
    layers = [_new_layer(kind, depth)] if shares else [_new_layer(kind) for _ in range(depth)]
    model, x = nn.Sequential(*layers).to("cuda", torch.bfloat16), _tensor()
    forward = (
        model if way in ("eager", "captured") else torch.compile(model, mode=way, dynamic=False)
    )

    def step() -> None:
        with torch.set_grad_enabled(trains):
            output = forward(x)
        if trains:
            torch.autograd.grad(output, weights, x, allow_unused=True)

    weights = list(model.parameters())
    if way != "captured":
        return step
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()

    def replay(weights_in_use: object = model) -> None:
        graph.replay()

    return replay


def _foreach(count: int) -> HostWorkload:
    tensors = [_tensor(8) for _ in range(count)]
    for tensor in tensors:
        tensor.grad = torch.zeros_like(tensor)
    return torch.optim.SGD(tensors, momentum=0.9, weight_decay=0.1, foreach=True).step


def _on_cpu(elements: int) -> HostWorkload:
    rows = [torch.zeros(elements) for _ in range(8)]
    return lambda: [torch.stack([row, row]) for row in rows]


def _reads(count: int) -> HostWorkload:
    x = _tensor(1)
    return lambda: [(x + 1).item() for _ in range(count)]


def _recurrent(steps: int) -> HostWorkload:
    layer = nn.LSTM(_WIDTH, 1024, device="cuda").requires_grad_(False)
    return functools.partial(layer, _tensor(steps, 4, _WIDTH).float())


def _events(count: int) -> HostWorkload:
    side = torch.cuda.Stream()

    def wait() -> None:
        for _ in range(count):
            side.wait_stream(torch.cuda.current_stream())

    return wait


def _stacks(way: str, *cases: tuple[Any, ...]) -> dict[str, Callable[[], HostWorkload]]:
    return {
        " ".join(map(str, (way, kind, depth, *flags))): functools.partial(
            _stack, kind, depth, way, **dict.fromkeys(flags, True)
        )
        for kind, depth, *flags in cases
    }


# A function that builds each workload, by its name.
HOST_WORKLOADS: dict[str, Callable[[], HostWorkload]] = {
    **_stacks("eager", ("decoder", 4), ("biased", 4), ("encoder", 6), ("convolution", 12)),
    **_stacks("eager", ("decoder", 3, "trains"), ("encoder", 4, "trains"), ("block", 16)),
    **_stacks("eager", ("convolution", 8, "trains"), ("views", 16), ("attention", 16)),
    **_stacks("eager", ("sort", 8)),
    **_stacks("default", ("decoder", 2), ("biased", 3), ("convolution", 6)),
    **_stacks("default", ("matmul", 1), ("matmul", 48), ("matmul", 48, "shares"), ("norm", 12)),
    **_stacks("default", ("block", 16), ("attention", 16), ("library", 16), ("block", 1, "trains")),
    **_stacks("default", ("block", 12, "trains"), ("matmul", 32, "trains")),
    **_stacks("reduce-overhead", ("matmul", 1), ("matmul", 48), ("matmul", 48, "shares")),
    **_stacks("captured", ("matmul", 2), ("block", 64)),
    **{f"foreach {count}": functools.partial(_foreach, count) for count in (4, 256)},
    **{f"CPU {size}": functools.partial(_on_cpu, size) for size in (16, 1 << 18)},
    "recurrent": functools.partial(_recurrent, 48),
    "reads": functools.partial(_reads, 16),
    "events": functools.partial(_events, 16),
}
