"""`gpu_step`: code that says "cuda" runs as written, alike on a simulated GPU and on a real one."""

import collections
import concurrent.futures
import functools

import psutil
import pytest
import torch
import torch.nn.functional as F
from conftest import NO_GPU
from torch import nn
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint

from pytest_padmm import Run
from pytest_padmm.compile.program import running
from pytest_padmm.errors import CannotTell
from pytest_padmm.timing.lock import GpuLock

pytestmark = pytest.mark.padmm(targets=["sm_90", "cuda"])
SIMULATED = pytest.mark.padmm(targets=["sm_90"])


def events(run):
    return collections.Counter(event.kind for event in run.cost.counts.events)


def syncs(run):
    return [each.reason for each in run.cost.host_syncs]


def mlp(width=256):
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))


@pytest.fixture
def model():
    return mlp().to("cuda", torch.bfloat16)


@pytest.fixture
def x():
    return torch.randn(32, 256, device="cuda", dtype=torch.bfloat16)


def test_eager_code_stays_eager_and_each_compile_keeps_its_mode(model, x, gpu_step):
    with torch.no_grad():
        eager = gpu_step(model, x)
        compiled = gpu_step(torch.compile(model), x)
        replayed = gpu_step(torch.compile(model, mode="reduce-overhead"), x)
    assert isinstance(eager, Run)
    assert [len(run.graphs) for run in (eager, compiled, replayed)] == [0, 1, 1]
    assert [events(run)["managed_replay"] for run in (eager, compiled, replayed)] == [0, 0, 1]
    assert eager.cost.flops == compiled.cost.flops == replayed.cost.flops > 0
    assert [each.shape for each in compiled.matmuls] == [(32, 256, 256)] * 2
    assert compiled.cost.recompiles == []
    assert (replayed.output.shape, replayed.output.device.type) == ((32, 256), "cuda")
    with pytest.raises(TypeError, match="give the function to `inductor`"):
        compiled.assert_matches_eager()


@pytest.mark.parametrize(
    ("options", "op"), [({"fused": True}, "fused_adamw"), ({}, "foreach_addcdiv")]
)
def test_a_training_step_with_its_optimizer(options, op, gpu_step):
    model = nn.Sequential(nn.Embedding(1024, 512), nn.Linear(512, 1024, bias=False))
    model[1].weight = model[0].weight
    model.cuda()
    assert model[1].weight is model[0].weight
    optimizer, scaler = torch.optim.AdamW(model.parameters(), **options), torch.amp.GradScaler()
    tokens, forward = torch.randint(1024, (64,)).pin_memory(), torch.compile(model)

    def step():
        ids = tokens.to("cuda", non_blocking=True)
        with torch.autocast("cuda", torch.float16):
            loss = F.cross_entropy(forward(ids), ids)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    run = gpu_step(step)
    assert {op, "foreach_norm"} <= {each.op for each in run.cost.kernels}
    assert [graph.phase for graph in run.graphs] == ["forward", "backward"]
    assert syncs(run) == ([] if options else [".item()"])  # the scaler looks for infinities
    assert run.cost.peak_bytes > 4 * model[0].weight.nbytes


SYNCS = {
    "item": (lambda x: x[0, 0].item(), [".item()"]),
    "cpu": (lambda x: x.cpu(), ["a copy to the host"]),
    "tolist": (lambda x: x.tolist(), ["a copy to the host"]),
    "list": (lambda x: torch.tensor([1, 2], device="cuda"), ["a blocking copy from the host"]),
    "index list": (lambda x: x[[0, 2, 3]], ["a blocking copy from the host"]),
    "mask": (lambda x: x.__setitem__(x[:, 0] > -9, x[0].clone()), ["assigning through a mask"]),
    "masked fill": (lambda x: x.__setitem__(x > 0, 1.0), []),
    "non-blocking": (lambda x: x.to("cpu", non_blocking=True), []),
    "device": (lambda x: torch.cuda.synchronize(), ["synchronize()"]),
    "stream": (lambda x: torch.cuda.current_stream().synchronize(), ["a stream's synchronize()"]),
    "event": (lambda x: torch.Event("cuda").synchronize(), ["an event's synchronize()"]),
}


def test_each_kind_of_sync(x, gpu_step):
    found = {name: syncs(gpu_step(fn, x)) for name, (fn, _) in SYNCS.items()}
    assert found == {name: reasons for name, (_, reasons) in SYNCS.items()}


def test_a_copy_costs_what_its_memory_allows_and_a_side_stream_hides_it(gpu_step):
    batch, side = torch.zeros(16 << 20, dtype=torch.uint8), torch.cuda.Stream()
    pinned, a = batch.pin_memory(), torch.zeros(4096, 4096, device="cuda", dtype=torch.bfloat16)

    def step(source, stream):
        with torch.cuda.stream(stream):
            moved = source.to("cuda", non_blocking=True)
        product = a @ a
        torch.cuda.current_stream().wait_stream(stream)
        moved.record_stream(torch.cuda.current_stream())
        return product

    main = torch.cuda.current_stream()
    slow, serial, hidden = (
        gpu_step(step, *case).cost for case in [(batch, main), (pinned, main), (pinned, side)]
    )
    assert slow.step_us > 1.5 * serial.step_us
    assert hidden.step_us < 0.8 * serial.step_us
    assert hidden.estimated_us == pytest.approx(serial.estimated_us)


def test_a_skipped_cuda_graph_has_its_reason_and_its_line(x, gpu_step):
    def step(x, cache):
        cache.add_(x)
        return cache @ cache.t()

    cache, compiled = torch.zeros_like(x), torch.compile(step, mode="reduce-overhead")
    run = gpu_step(compiled, x, cache)
    (skip,) = run.cost.cuda_graph_skips
    assert "writes to an argument" in skip.reason
    assert skip.source.endswith(f"test_gpu_step.py:{step.__code__.co_firstlineno + 1}")
    assert events(run)["replayed"] == 0


def test_a_graph_is_split_at_what_a_cuda_graph_cannot_hold(x, gpu_step):
    def step(x):
        return ((x @ x.t()).cpu() + 1).cuda() @ x

    run = gpu_step(torch.compile(step, mode="reduce-overhead"), x)
    assert events(run)["managed_replay"] == 2
    reasons = [each.reason for each in run.cost.cuda_graph_skips]
    assert any("cannot hold cpu ops" in each for each in reasons)
    assert any("DeviceCopy" in each or "cross-device" in each for each in reasons)  # by release


def test_training_in_cuda_graphs(model, x, gpu_step):
    forward = torch.compile(model, mode="reduce-overhead")

    def step():
        model.zero_grad()
        forward(x).sum().backward()

    assert events(gpu_step(step))["managed_replay"] == 2


def test_checkpointed_attention_with_dropout_and_a_loss(gpu_step):
    layers = nn.Sequential(nn.Embedding(512, 64), nn.LayerNorm(64), nn.Linear(64, 512)).cuda()

    def attend(h):
        return F.scaled_dot_product_attention(h, h, h, dropout_p=0.1)

    @torch.compile
    def loss(ids):
        h = checkpoint(attend, layers[:2](ids).view(2, 1, -1, 64), use_reentrant=False)
        return F.cross_entropy(layers[2](h).view(-1, 512), ids)

    ids = torch.randint(512, (128,), device="cuda")
    kernels = gpu_step(lambda: loss(ids).backward()).cost.kernels
    assert [each.phase for each in kernels if each.kind == "attention"].count("backward") == 2


def test_sparse_embedding_bags_train(gpu_step):
    bag = nn.EmbeddingBag(1 << 16, 64, sparse=True).cuda()
    optimizer, ids = torch.optim.SGD(bag.parameters()), torch.randint(99, (32, 8), device="cuda")

    def step():
        optimizer.zero_grad()
        bag(ids).sum().backward()
        optimizer.step()

    assert any("embedding_bag" in each.op for each in gpu_step(step).cost.kernels)


def test_a_manual_capture_counts_at_each_replay(model, x, gpu_step):
    with torch.no_grad():
        eager = gpu_step(model, x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            model(x)
    run = gpu_step(lambda: (graph.replay(), graph.replay()))
    assert events(run) == {"replay": 2, "replayed": 2 * len(eager.cost.kernels)}
    assert run.cost.flops == 2 * eager.cost.flops


def test_a_step_is_warm_after_its_recompiles_or_says_that_it_never_is(x, gpu_step):
    calls = []

    def growing(limit):
        calls.append(min(len(calls) + 2, limit))
        return compiled(x[: calls[-1]])

    compiled = torch.compile(torch.sin, dynamic=False)
    settles = gpu_step(growing, 4).cost
    assert (len(settles.recompiles), settles.is_warm, calls) == (2, True, [2, 3, 4, 4])
    compiled = torch.sin
    assert "sizes change" in gpu_step(growing, 32).cost.counts.never_warm[0].reason


def test_queries_generators_and_threads(gpu_step):
    assert (torch.cuda.is_available(), torch.accelerator.is_available()) == (True, True)
    assert torch.cuda.mem_get_info()[1] > 1e10 < torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_device(torch.cuda.current_device())
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() >= 0
    generator = torch.Generator("cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator)
    drawn = [torch.rand(4, device="cuda", generator=generator.manual_seed(1)) for _ in "ab"]
    assert drawn[0].tolist() == drawn[1].tolist() != [0.0] * 4
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.ones(2).cuda).result().is_cuda
    with torch.device("meta"):
        layer = nn.Linear(8, 8)
    assert layer.weight.is_meta
    assert layer.to_empty(device="cuda").weight.is_cuda


def test_older_spellings_addresses_and_checkpoints(gpu_step, tmp_path):
    x = torch.arange(4).type(torch.cuda.FloatTensor)
    assert (x.type(), x.get_device()) == ("torch.cuda.FloatTensor", 0)
    assert x[1:].data_ptr() - 4 == x.untyped_storage().data_ptr() != x.clone().data_ptr()
    with torch.device("cuda"):
        assert torch.get_default_device() == x.device
    torch.save(x.cpu(), tmp_path / "x.pt")
    loaded = torch.load(tmp_path / "x.pt", map_location="cuda")
    assert (loaded.is_cuda, loaded.tolist()) == (True, [0, 1, 2, 3])
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] >= 0
    assert nn.LazyLinear(2).cuda()(x).is_cuda
    assert nn.utils.parametrizations.orthogonal(nn.Linear(520, 520)).cuda().weight.is_cuda
    with pytest.raises(RuntimeError, match="cuda:0 and cpu"):
        x + torch.ones(4)


@pytest.mark.parametrize(
    ("dtype", "op"), [(torch.bfloat16, "flash_attention"), (torch.float32, "efficient_attention")]
)
def test_a_program_that_asks_which_attention_can_run(dtype, op, gpu_step):
    keys = torch.ones(2, 4, 256, 64, device="cuda", dtype=dtype)
    query = keys[:, :, :64]

    def can_use_flash():
        params = torch.backends.cuda.SDPAParams(query, keys, keys, None, 0.0, False, False)
        return query + torch.backends.cuda.can_use_flash_attention(params)

    def step():
        return F.scaled_dot_product_attention(query, keys, keys, causal_lower_right(64, 256))

    assert [each.op for each in gpu_step(step).cost.kernels if each.kind == "attention"] == [op]
    compiled = torch.compile(can_use_flash, backend="eager", fullgraph=True)
    assert compiled()[0, 0, 0, 0].item() == 1 + (op == "flash_attention")


@pytest.mark.parametrize("wrap", [lambda fn: fn, torch.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_attention_over_a_jagged_tensor_is_priced_for_each_sequence(dtype, wrap, gpu_step):
    layer = nn.Linear(128, 128).to("cuda", dtype)
    rows = [torch.ones(length, 128) for length in (192, 320) * 4]
    x = torch.nested.nested_tensor(rows, layout=torch.jagged, device="cuda", dtype=dtype)

    @wrap
    def loss(x):
        heads = layer(x).unflatten(-1, (2, 64)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).values().sum()

    cost = gpu_step(lambda: loss(x).backward()).cost
    attention = [each for each in cost.kernels if each.kind == "attention"]
    assert [each.shape for each in attention] == [(8, 2, 256, 256, 64)] * 2
    assert all("causal" in each.traits for each in attention)
    assert (1, 2048, 128, 128) in [each.shape for each in cost.kernels if each.kind == "matmul"]
    assert any("equally long" in each for each in cost.caveats)


@pytest.mark.parametrize("wrap", [lambda fn: fn, torch.compile], ids=["eager", "compiled"])
def test_a_step_that_makes_a_tensor_subclass(wrap, x, gpu_step):
    class Image(torch.Tensor):
        def __new__(cls, data):
            return super().__new__(cls, data)

    run = gpu_step(wrap(lambda: Image(x).sin()))
    assert type(run.output) is Image
    assert len(run.cost.kernels) == 1


@SIMULATED
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 removed it")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_trace_that_fails_is_named(padmm_target):
    with running(padmm_target, GpuLock()) as program:
        layer, x = nn.Conv1d(4, 4, 1).cuda(), torch.ones(1, 4, 4, device="cuda")
        with pytest.raises(CannotTell, match=r"what torch\.jit\.trace records at"):
            program.warm_up(lambda: torch.jit.trace(layer, x))


def test_a_recomputed_kernel_keeps_its_module(gpu_step):
    class Model(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[0], x, use_reentrant=False).sum()

    model = Model(nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 8))).cuda()
    x = torch.ones(16, 64, device="cuda")
    kernels = gpu_step(lambda: model(x).backward()).cost.kernels
    found = [(each.phase, each.module) for each in kernels if each.shape == (1, 16, 64, 32)]
    assert found == [("forward", "0.0"), ("backward", "0.0")]


def test_sharing_memory_and_timing_with_triton(model, x, gpu_step):
    assert model.share_memory()(x).is_cuda
    assert pytest.importorskip("triton.testing").do_bench(x.sin, warmup=1, rep=1) > 0


def test_sequences_are_packed_by_lengths_on_the_host(gpu_step):
    x, lengths = torch.ones(5, 2, 8, device="cuda"), torch.tensor([3, 5])
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    output, _ = nn.utils.rnn.pad_packed_sequence(nn.GRU(8, 4).cuda()(packed)[0])
    assert (len(packed.data), output.shape, output.is_cuda) == (8, (5, 2, 4), True)


@pytest.mark.padmm(targets=["sm_90"], gpus=2)
@pytest.mark.parametrize(
    ("step", "name"),
    [
        (lambda x: x.cpu().to_sparse().cuda(), "the sparse tensor at .*test_gpu_step"),
        (lambda x: x.to("cuda:1"), "several GPUs in one process cost, as .* uses cuda:1"),
        (lambda x: nn.DataParallel(nn.ReLU())(x), "as in DataParallel"),
        (lambda x: torch.compile(torch.sin, backend="cudagraphs")(x), "cudagraphs"),
    ],
)
def test_what_is_not_simulated_is_refused_by_name(step, name, gpu_step):
    with pytest.raises(Exception, match=f"cannot tell.*{name}"):
        step(torch.eye(4, device="cuda"))


def test_a_latency_is_measured_of_the_step(model, x, gpu_step, gpu_benchmark):
    run = gpu_step(torch.compile(model.requires_grad_(False)), x)
    assert gpu_benchmark(run).shape == x.shape
    assert 2 < gpu_benchmark.time(run).median_us < 100


@SIMULATED
def test_a_model_that_is_built_on_the_cpu_takes_no_memory(gpu_step):
    before = psutil.Process().memory_info().rss
    model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(16))).bfloat16()
    assert psutil.Process().memory_info().rss - before < 300e6
    run = gpu_step(model.cuda(), torch.zeros(8, 8192, device="cuda", dtype=torch.bfloat16))
    assert run.cost.peak_bytes > 16 * 2 * 8192**2


@functools.cache
def cached_answer():
    return torch.cuda.is_available()


@NO_GPU
@SIMULATED
def test_nothing_outside_the_test_sees_the_gpu(padmm_target):
    def state():
        return torch.cuda.Stream, torch.Event, torch.Generator, dict(vars(torch.Tensor))

    before = state()
    assert not cached_answer()
    with running(padmm_target, GpuLock()):
        assert cached_answer()
    assert (cached_answer(), state()) == (False, before)
    assert causal_lower_right(2, 4).seq_len_kv == 4
