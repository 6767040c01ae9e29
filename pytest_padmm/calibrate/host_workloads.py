"""Microbenchmarks of the host: steps whose tensors are so small that only launching takes time."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

HostWorkload = Callable[[], Any]
_WIDTH = 64
_VARIED_WIDTHS = (256, 768, 384, 512)  # of layers that share no kernel, as in a real model


def _tensor(*size: int) -> torch.Tensor:
    return torch.randn(size or (_WIDTH, _WIDTH), device="cuda", dtype=torch.bfloat16)


class _Layer(nn.Module):
    """A layer that launches mostly one kind of kernel."""

    def __init__(self, kind: str, width: int, repeats: int = 1) -> None:
        super().__init__()
        self.kind, self.repeats = kind, repeats
        self.linear, self.norm = nn.Linear(width, width, bias=False), nn.LayerNorm(width)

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
                heads = x.view(1, -1, _WIDTH, _WIDTH)
                return F.scaled_dot_product_attention(heads, heads, heads).view_as(x)
            case "sort":  # of a long row, which takes many kernels
                return x.view(-1).repeat(4).sort().values[: x.numel()].view_as(x)
            case "library":
                return torch.kthvalue(x, 3, keepdim=True).values.expand_as(x)
        return x.view(-1, 8).t().t()[:, :8].reshape(_WIDTH, _WIDTH)


class _Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = x.to(torch.float32)
        return self.weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(
            x.dtype
        )


class _Decoder(nn.Module):
    """A layer with a model's variety of ops and modules, which no cache of the CPU holds."""

    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList([_Norm(width), nn.LayerNorm(width) if bias else _Norm(width)])
        self.linears = nn.ModuleList(nn.Linear(width, width, bias) for _ in range(6))
        self.activation, self.dropout = nn.SiLU(), nn.Dropout(0.0)

    def forward(self, rows: torch.Tensor) -> Any:
        x = rows.view(2, -1, rows.shape[-1])
        normed, heads = self.norms[0](x), (*x.shape[:-1], -1, _WIDTH)
        q, k, v = (linear(normed).view(heads).transpose(1, 2) for linear in self.linears[:3])
        angles = torch.arange(_WIDTH, device=x.device)[None, None].float().cos().to(x.dtype)
        q, k = (t * angles + torch.cat([-t[..., 32:], t[..., :32]], dim=-1) for t in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        x = x + self.dropout(self.linears[3](mixed.contiguous().reshape(x.shape)))
        hidden = self.activation(self.linears[4](self.norms[1](x)))
        return (x + self.dropout(self.linears[5](hidden))).view_as(rows)


def _new_layer(kind: str, width: int = _WIDTH) -> nn.Module:
    match kind:
        case "decoder" | "biased":
            return _Decoder(width, bias=kind == "biased")
        case "encoder":
            return nn.TransformerEncoderLayer(width, width // _WIDTH, width, activation="gelu")
        case "convolution":
            channels = width // 4
            convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
            layers = (convolution, nn.BatchNorm2d(channels), nn.ReLU())
            return nn.Sequential(nn.Unflatten(1, (channels, 2, 2)), *layers, nn.Flatten())
    return _Layer(kind, width)


def _new_model(kind: str, depth: int, shares: bool = False, varies: bool = False) -> nn.Module:
    """Build a stack of `depth` layers of one kind.

    With `shares`, one layer runs `depth` times. With `varies`, each layer has its own width.
    """
    if shares:
        return nn.Sequential(_Layer(kind, _WIDTH, repeats=depth))
    if not varies:
        return nn.Sequential(*(_new_layer(kind) for _ in range(depth)))
    model = nn.Sequential()
    for before, width in itertools.pairwise((_WIDTH, *_VARIED_WIDTHS[:depth])):
        model.extend([nn.Linear(before, width), _new_layer(kind, width)])
    return model


def _training_loop(kind: str, depth: int, way: str) -> HostWorkload:
    """Return a step with autocast, a loss and an optimizer."""
    model, x = _new_model(kind, depth, varies=True).to("cuda"), _tensor().float()
    forward = model if way == "eager" else torch.compile(model, mode=way, dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    labels = torch.zeros(len(x), dtype=torch.long, device="cuda")

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(forward(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _stack(kind: str, depth: int, way: str, trains: bool = False, **layout: bool) -> HostWorkload:
    """Return the step of a stack of layers."""
    model, x = _new_model(kind, depth, **layout).to("cuda", torch.bfloat16), _tensor()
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


def _optimizer(count: int, is_fused: bool) -> HostWorkload:
    tensors = [_tensor(8) for _ in range(count)]
    for tensor in tensors:
        tensor.grad = torch.zeros_like(tensor)
    if is_fused:
        return torch.optim.AdamW(tensors, fused=True).step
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


# Steps that repeat a few kernels, whose code then stays in the CPU's caches. They tell the kinds
# of launches apart, but launch about a third faster than a model does.
TIGHT_LOOPS = {
    **_stacks("eager", ("block", 16), ("attention", 16), ("sort", 8), ("matmul", 32), ("norm", 24)),
    **_stacks("default", ("matmul", 48), ("matmul", 48, "shares"), ("norm", 12), ("block", 16)),
    **_stacks("default", ("attention", 16), ("library", 16), ("convolution", 6)),
    **_stacks("default", ("block", 12, "trains"), ("matmul", 32, "trains")),
}
# A function that builds each workload, by its name.
HOST_WORKLOADS: dict[str, Callable[[], HostWorkload]] = {
    **TIGHT_LOOPS,
    **_stacks("eager", ("decoder", 4), ("biased", 4), ("encoder", 6), ("convolution", 12)),
    **_stacks("eager", ("decoder", 3, "trains"), ("encoder", 4, "trains")),
    **_stacks("eager", ("convolution", 8, "trains"), ("views", 16)),
    **_stacks("eager", *((kind, 4, "varies") for kind in ("biased", "convolution", "attention"))),
    **_stacks("eager", ("encoder", 4, "varies"), ("block", 4, "varies")),
    **_stacks("default", ("decoder", 3, "varies"), ("convolution", 4, "varies")),
    **_stacks("default", ("attention", 4, "varies"), ("block", 4, "varies")),
    **_stacks("default", ("decoder", 2), ("biased", 3), ("matmul", 1), ("block", 1, "trains")),
    **_stacks("reduce-overhead", ("matmul", 1), ("matmul", 48), ("matmul", 48, "shares")),
    **_stacks("captured", ("matmul", 2), ("block", 64)),
    **{
        f"{way} {kind} loop": functools.partial(_training_loop, kind, 2, way)
        for way in ("eager", "default")
        for kind in ("biased", "convolution", "block")
    },
    **{f"foreach {count}": functools.partial(_optimizer, count, False) for count in (4, 256)},
    **{f"fused {count}": functools.partial(_optimizer, count, True) for count in (4, 128)},
    **{f"CPU {size}": functools.partial(_on_cpu, size) for size in (16, 1 << 18)},
    "recurrent": functools.partial(_recurrent, 48),
    "reads": functools.partial(_reads, 16),
    "events": functools.partial(_events, 16),
}
