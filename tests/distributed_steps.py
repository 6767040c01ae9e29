"""Steps on several GPUs. Each also runs on the CPU over gloo."""

import contextlib
import functools
import itertools
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn.parallel import DistributedDataParallel

from pytest_padmm.compile import targets
from pytest_padmm.compile.gpu_rates import rates_on
from pytest_padmm.compile.program import running
from pytest_padmm.cost.price.step import Cost
from pytest_padmm.rules.cluster import Cluster
from pytest_padmm.timing.lock import GpuLock


class Size(NamedTuple):
    width: int = 64
    head: int = 16
    layers: int = 1
    batch: int = 2
    tokens: int = 16
    vocabulary: int = 128
    device: str = "cuda"


class Attention(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.head = size.head
        self.q, self.k, self.v, self.out = (
            nn.Linear(size.width, size.width, False) for _ in "qkvo"
        )

    def forward(self, x):
        heads = (
            f(x).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(size.width), nn.LayerNorm(size.width)
        self.attention = Attention(size)
        self.up = nn.Linear(size.width, 4 * size.width, bias=False)
        self.down = nn.Linear(4 * size.width, size.width, bias=False)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Model(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.embedding = nn.Embedding(size.vocabulary, size.width)
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.layers))
        self.head = nn.Linear(size.width, size.vocabulary, bias=False)

    def forward(self, tokens):
        x = self.embedding(tokens) * 0.5
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def build(size, dtype=torch.float32):
    with torch.device(size.device):
        return Model(size).to(dtype)


def training(model, size, parts=1, resting=contextlib.nullcontext):
    """Return a step that accumulates the gradients of `parts` batches."""
    tokens = torch.randint(size.vocabulary, (size.batch, size.tokens), device=size.device)
    groups = {}  # a foreach op cannot mix meshes
    for weight in model.parameters():
        groups.setdefault(getattr(weight, "device_mesh", None), []).append(weight)
    groups = [{"params": each} for each in groups.values()]
    optimizer = torch.optim.AdamW(groups, 1e-5, fused=True)

    def step():
        for part in range(1, parts + 1):
            with resting() if part < parts else contextlib.nullcontext():
                F.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def compile_blocks(model, compiled):
    for block in model.blocks if compiled else ():
        block.compile()


def ddp(
    size, compiled=False, parts=1, no_sync=True, compress=False, dtype=torch.bfloat16, **options
):
    options.setdefault("bucket_cap_mb", max(25 * (size.width / 1024) ** 2, int(compiled)))
    device_ids = [0] if size.device == "cuda" else None
    model = DistributedDataParallel(build(size, dtype), device_ids, **options)
    if compress:
        model.register_comm_hook(None, bf16_compress_hook)
    resting = model.no_sync if no_sync else contextlib.nullcontext
    return training(torch.compile(model) if compiled else model, size, parts, resting)


def shard(model, mesh, reduce_dtype=torch.bfloat16, blocks=True, **options):
    policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype)
    for block in model.blocks if blocks else ():
        fully_shard(block, mesh=mesh, mp_policy=policy, **options)
    return fully_shard(model, mesh=mesh, mp_policy=policy)


def fsdp(size, compiled=False, replicas=1, prefetch=True, before_head=None, **options):
    gpus = dist.get_world_size()
    shape, names = (replicas, gpus // replicas), ("replicate", "shard")
    mesh = init_device_mesh(size.device, shape, mesh_dim_names=names)
    model = build(size)
    compile_blocks(model, compiled)
    shard(model, mesh if replicas > 1 else mesh["shard"], **options)
    for block in () if prefetch else model.blocks:
        block.set_modules_to_backward_prefetch([block])
    if before_head:
        model.head.register_forward_pre_hook(lambda *_: before_head(model))
    return training(model, size)


def first_fsdp(size):
    wrapping, device = ModuleWrapPolicy([Block]), torch.device(size.device)
    model = FullyShardedDataParallel(build(size), auto_wrap_policy=wrapping, device_id=device)
    return training(model, size)


def split_layers(model, mesh, sequence):
    between = Shard(1) if sequence else Replicate()
    plan = {
        **{f"attention.{name}": ColwiseParallel() for name in "qkv"},
        "attention.out": RowwiseParallel(output_layouts=between),
        "up": ColwiseParallel(input_layouts=between),
        "down": RowwiseParallel(output_layouts=between),
    }
    if sequence:
        plan["attention"] = PrepareModuleInput(
            input_layouts=between, desired_input_layouts=Replicate()
        )
        plan["norm1"] = plan["norm2"] = SequenceParallel()
    for block in model.blocks:
        parallelize_module(block, mesh, plan)
    ends = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=between),
        "head": ColwiseParallel(input_layouts=between, output_layouts=Replicate()),
    }
    parallelize_module(model, mesh, ends)


def tensor_parallel(size, compiled=False, sequence=False):
    model = build(size, torch.bfloat16)
    split_layers(model, init_device_mesh(size.device, (dist.get_world_size(),)), sequence)
    compile_blocks(model, compiled)
    return training(model, size)


def fsdp_and_tensor_parallel(size, compiled=False, names=("data", "tensor")):
    counts = {"data": dist.get_world_size() // 2, "tensor": 2}
    mesh = init_device_mesh(size.device, tuple(map(counts.get, names)), mesh_dim_names=names)
    model = build(size)
    split_layers(model, mesh["tensor"], sequence=True)
    compile_blocks(model, compiled)
    return training(shard(model, mesh["data"]), size)


class Expert(nn.Module):
    """This rank's expert, which gets an equal share of every rank's tokens."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        exchange = functools.partial(functional.all_to_all_single_autograd, group=dist.group.WORLD)
        result = self.inner(exchange(x.flatten(0, 1), None, None))
        return exchange(result, None, None).view(*x.shape[:2], -1)


def experts(size, compiled=False):
    model = build(size, torch.bfloat16)
    for block in model.blocks:
        block.up = Expert(block.up)
    compile_blocks(model, compiled)
    return training(model, size)


def by_hand(size, overlap=True):
    gpus, rows = dist.get_world_size(), size.batch * size.tokens
    x = torch.ones(rows, size.width, device=size.device, dtype=torch.bfloat16)
    weight = x.new_zeros(size.width, size.width)

    def step():
        work = dist.all_reduce(total := x.clone(), async_op=True)
        if not overlap:
            work.wait()
        y = x @ weight @ weight
        work.wait()
        dist.all_gather_into_tensor(whole := y.new_empty(gpus * rows, size.width), y + total)
        dist.reduce_scatter_tensor(y, whole)
        dist.all_gather([torch.empty_like(weight) for _ in range(gpus)], weight)
        dist.broadcast(weight, src=0)
        counts = torch.full((gpus,), rows // gpus, device=size.device)
        dist.all_to_all_single(received := torch.empty_like(counts), counts)
        dist.all_to_all_single(total, y, received.tolist(), counts.tolist())

    return step


def compiled_by_hand(size):
    x = torch.ones(size.batch * size.tokens, size.width, device=size.device, dtype=torch.bfloat16)

    @torch.compile(fullgraph=True)
    def step(x):
        y = x * 2
        dist.all_reduce(y)
        whole = functional.all_gather_tensor(y, 0, dist.group.WORLD)
        return functional.reduce_scatter_tensor(whole.sin(), "sum", 0, dist.group.WORLD) + 1

    return functools.partial(step, x)


def captured(make_step, size):
    """Return a step that runs once, is then captured in a CUDA graph, and replayed from then on."""
    step, graph, calls = make_step(size), torch.cuda.CUDAGraph(), itertools.count()

    def replay():
        if (call := next(calls)) == 0:
            return step()
        if call == 1:
            with torch.cuda.graph(graph):
                step()
        return graph.replay()

    return replay


STEPS = {
    "ddp": ddp,
    "ddp_no_sync": functools.partial(ddp, parts=2, gradient_as_bucket_view=True),
    "ddp_compressed": functools.partial(ddp, dtype=torch.float32, compress=True),
    "ddp_unused": functools.partial(ddp, find_unused_parameters=True),
    "fsdp": fsdp,
    "hybrid_fsdp": functools.partial(fsdp, replicas=2),
    "first_fsdp": first_fsdp,
    "tensor_parallel": tensor_parallel,
    "sequence_parallel": functools.partial(tensor_parallel, sequence=True),
    "fsdp_and_tensor_parallel": fsdp_and_tensor_parallel,
    "experts": experts,
    "by_hand": by_hand,
    "compiled_by_hand": compiled_by_hand,
    "compiled_ddp": functools.partial(ddp, compiled=True),
    "compiled_fsdp": functools.partial(fsdp, compiled=True),
    "compiled_sequence_parallel": functools.partial(tensor_parallel, compiled=True, sequence=True),
    "compiled_experts": functools.partial(experts, compiled=True),
}

# The steps that benchmarks/many_gpus.py measures on a real GPU.
MEASURED_GPUS = 8
_WIDE, _DEEP = Size(4096, 128, 2, 2, 2048, 32000), Size(1024, 64, 6, 16, 1024, 16384)
_MIDDLE = Size(2048, 128, 3, 4, 2048, 32000)
MEASURED = {
    "ddp": ("ddp", _DEEP),
    "ddp_no_sync": ("ddp_no_sync", _MIDDLE),
    "fsdp": ("fsdp", _WIDE),
    "hybrid_fsdp": ("hybrid_fsdp", _MIDDLE),
    "tensor_parallel": ("tensor_parallel", _WIDE),
    "sequence_parallel": ("sequence_parallel", _WIDE._replace(batch=4)),
    "fsdp_and_tensor_parallel": ("fsdp_and_tensor_parallel", _WIDE),
    "experts": ("experts", _MIDDLE),
    "compiled_ddp": ("compiled_ddp", _MIDDLE._replace(layers=2)),
    "compiled_fsdp": ("compiled_fsdp", _DEEP),
    "compiled_sequence_parallel": ("compiled_sequence_parallel", _WIDE),
}


def cost_of(make_step, size, gpus, target="sm_90"):
    """Return the cost of a rank's warm step."""
    on = targets.target(target)
    with running(on, GpuLock(), Cluster(gpus)) as program:
        _, result = program.warm_up(make_step(size))
    return Cost(result.counted, rates_on(on, None))
