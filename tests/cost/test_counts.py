"""What `run.cost` counts on a simulated GPU."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from pytest_padmm import align
from pytest_padmm.compile.targets import target, unmet_need

pytestmark = [
    pytest.mark.padmm(targets=["sm_90", "cuda"]),
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
]


@pytest.fixture
def new(padmm_target):
    device = "cuda" if padmm_target.is_real_gpu else "meta"

    def make(*size, dtype=torch.bfloat16, grad=False):
        return torch.zeros(size, dtype=dtype, device=device, requires_grad=grad)

    make.device = device
    return make


def kinds(cost):
    return [each.kind for each in cost.kernels]


def test_flops_bytes_and_peak_of_a_matmul_and_its_activation(new, inductor):
    cost = inductor(lambda a, b: (a @ b).relu(), new(512, 1024), new(1024, 2048)).cost
    operands, result = 2 * (512 * 1024 + 1024 * 2048), 2 * 512 * 2048
    assert kinds(cost) == ["matmul", "fused"]
    assert cost.flops == 2 * 512 * 1024 * 2048
    assert cost.bytes_moved == operands + 3 * result
    assert (
        cost.peak_bytes - cost.peak_by_use["workspaces"] == operands + result
    )  # the activation works in place
    assert cost.estimated_us == sum(each.estimated_us for each in cost.kernels) > 0
    assert cost.graph_breaks == cost.host_syncs == cost.recompiles == cost.slow_paths == []


def test_a_backward_kernel_has_the_module_and_the_line_of_its_forward(new, inductor):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(256, 512, False, new.device, torch.bfloat16)

        def forward(self, x):
            return self.up(x)

    cost = inductor(nn.Sequential(Block()), new(128, 256, grad=True), backward=True).cost
    line = f"test_counts.py:{Block.forward.__code__.co_firstlineno + 1}"
    assert [(each.phase, each.module, each.source.endswith(line)) for each in cost.kernels] == [
        ("forward", "0.up", True),
        *[("backward", "0.up", True)] * 2,
    ]


def test_a_sum_of_gradients_and_a_padded_matmul_have_their_module(new, inductor):
    class Mixer(nn.Module):
        def forward(self, x, w):
            return torch.einsum("bij,bjk->bik", x, w), w @ x

    model = nn.ModuleDict({"mixer": Mixer()})
    model.forward = lambda *args: model.mixer(*args)
    x, w = new(4, 256, 67, grad=True), new(4, 67, 256, grad=True)
    cost = inductor(model, x, w, backward=True, config={"force_shape_pad": True}).cost
    assert "add" in {each.op for each in cost.kernels if each.phase == "backward"}
    assert {each.module for each in cost.kernels} == {"mixer"}


ACTIVATION = nn.Tanh()


def test_a_global_module_counts_for_the_one_that_calls_it(new, inductor):
    class Block(nn.Module):
        def forward(self, x):
            return ACTIVATION(x)

    (kernel,) = inductor(nn.Sequential(Block()), new(64, 64)).cost.kernels
    assert kernel.module == "0"


def test_a_forward_that_is_set_on_an_instance_is_no_part_of_a_path(new, inductor):
    def hooked(module, x):
        return module.old_forward(x)

    inner = nn.Sequential(nn.Tanh())
    inner.old_forward, inner.forward = inner.forward, functools.partial(hooked, inner)
    (kernel,) = inductor(nn.Sequential(inner), new(64, 64)).cost.kernels
    assert kernel.module == "0.0"


def test_a_module_that_forwards_its_attributes_keeps_its_paths(new, inductor):
    class Adapter(nn.Module):  # as peft's
        def __init__(self):
            super().__init__()
            self.base = nn.Tanh()

        def __getattr__(self, name):
            return super().__getattr__(name)

        def forward(self, x):
            return self.base(x)

    (kernel,) = inductor(Adapter(), new(64, 64)).cost.kernels
    assert kernel.module == "base"


def test_a_graph_counts_each_time_that_it_runs_and_so_do_eager_ops(new, inductor):
    def block(x):
        return x @ x

    def step(x):
        for _ in range(3):
            torch._dynamo.graph_break()
            x = block(x).sin()
        return x

    cost = inductor(step, new(256, 256)).cost
    assert [(each.op, "eager" in each.traits) for each in cost.kernels] == [
        ("mm", False),
        ("sin", True),
    ] * 3
    assert len(cost.graph_breaks) == 1


def test_item_is_a_break_and_a_sync_with_its_line(new, inductor):
    log = []

    def step(x):
        log.append(x.sum().item())
        return x @ x

    cost = inductor(step, new(64, 64)).cost
    (sync,), (graph_break,) = cost.host_syncs, cost.graph_breaks
    assert sync.reason == ".item()"
    assert "item" in graph_break.reason
    assert sync.source == graph_break.source
    assert sync.source.endswith(f"test_counts.py:{step.__code__.co_firstlineno + 1}")


def test_a_branch_on_a_value_is_called_one(new, inductor):
    (sync,) = inductor(lambda x: x if x.isnan().any() else x @ x, new(64, 64)).cost.host_syncs
    assert sync.reason.startswith("an if,")


@pytest.mark.parametrize(
    ("wait", "reason"),
    [
        (lambda x: torch.cuda.synchronize(), "synchronize()"),
        (torch.compiler.disable(lambda x: torch.cuda.synchronize()), "synchronize()"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "torch.cond"),
        (lambda x: f"{x.sum():.3f}".strip(), ".item()"),
        (lambda x: print(x[0, :2]), "printing a tensor"),
        (lambda x: torch.linalg.svdvals(x.float()), "torch.linalg's"),
    ],
)
def test_other_ways_to_wait_for_the_gpu(wait, reason, new, inductor):
    (sync,) = inductor(lambda x: (x @ x, wait(x)), new(64, 64)).cost.host_syncs
    assert sync.reason.startswith(reason)
    assert "test_counts.py" in sync.source


def test_flex_attention_counts_as_attention(new, inductor):
    from torch.nn.attention.flex_attention import flex_attention

    x = new(2, 4, 256, 64, grad=True)
    cost = inductor(lambda x: flex_attention(x, x, x), x, backward=True).cost
    assert [(each.op, each.shape) for each in cost.kernels if each.flops] == [
        ("flex_attention", (2, 4, 256, 256, 64)),
        ("flex_attention_backward", (2, 4, 256, 256, 64)),
    ]
    assert not cost.caveats


@pytest.mark.padmm(targets=["sm_90"])
def test_a_recurrent_layer_on_cpu_tensors_is_called_a_guess(inductor):
    lstm = nn.LSTM(8, 8)

    def read(x):
        return lstm(x)

    cost = inductor(lambda x: read(x.sin()), torch.zeros(2, 1, 8)).cost
    assert "recurrent" in cost.caveats[0]


def test_a_later_call_that_compiles_again_is_a_recompile(new, inductor):
    run = inductor(torch.sin, new(64, 64))
    first = run.cost.estimated_us
    run(new(64, 64))
    assert run.cost.recompiles == []
    run(new(64, 64, dtype=torch.float32))
    (recompile,) = run.cost.recompiles
    assert "dtype" in recompile.reason
    assert run.cost.estimated_us == first


def in_float32(x, w):
    return (x @ w).float() @ w.float()


def in_float64(x, w):
    return (x @ w).double().exp()


def with_math_attention(x, w):
    heads = (x @ w).view(1, 4, 1024, 1024)[..., :66].contiguous()
    return F.scaled_dot_product_attention(heads, heads, heads, x[:1024].bool())


@pytest.mark.parametrize(
    ("name", "fn"),
    [
        ("misaligned matmul", lambda x, w: x @ w[:, :1001]),
        ("float32", in_float32),
        ("float64", in_float64),
        ("math attention", with_math_attention),
        ("weight copy", lambda x, w: x @ w.roll(1, 0)),
    ],
)
def test_a_slow_path_is_named(name, fn, new, inductor):
    weight = nn.Parameter(new(1024, 1024), requires_grad=False)
    paths = inductor(fn, new(4096, 1024), weight).cost.slow_paths
    assert paths[0].name == name
    assert all([paths[0].why, paths[0].advice, paths[0].source, paths[0].estimated_us > 0])


def test_an_aligned_model_has_no_break_and_no_slow_path(new, inductor):
    model = nn.Sequential(nn.Linear(1024, 1001), nn.Linear(1001, 1024)).to(
        new.device, torch.bfloat16
    )
    assert align(model).changed
    cost = inductor(model, new(4096, 1024), backward=True).cost
    assert cost.graph_breaks == cost.recompiles == cost.slow_paths == []


def test_align_is_advised_only_where_a_layer_may_be(new, inductor):
    def advice(*batch):
        run = inductor(torch.matmul, new(*batch, 1024, 1001), new(*batch, 1001, 1024))
        return run.cost.slow_paths[0].advice

    assert (advice(), advice(8)) == ("use 1024, or pytest_padmm.align(model)", "use 1024")


def test_the_copy_of_a_convolutions_weight_is_the_convolutions(new, inductor):
    with torch.device(new.device):
        model = nn.Sequential(nn.BatchNorm2d(256), nn.ReLU(), nn.Conv2d(256, 256, 3))
    with torch.no_grad():
        cost = inductor(model.bfloat16().eval(), new(1, 256, 48, 48)).cost
    assert [(each.name, each.module) for each in cost.slow_paths] == [("weight copy", "2")]


def test_looking_positions_up_copies_no_weight(new, inductor):
    table = nn.Parameter(new(4096, 1024), requires_grad=False)
    cost = inductor(lambda w: F.embedding(torch.arange(2048, device=w.device) + 2, w), table).cost
    assert (len(cost.kernels), cost.slow_paths) == (1, [])


def test_a_step_that_is_all_float32_has_no_slow_path(new, inductor):
    x = new(256, 256, dtype=torch.float32)
    assert inductor(torch.mm, x, x).cost.slow_paths == []


@pytest.mark.padmm(targets=["sm_90"])
def test_other_gpus_say_that_they_are_uncalibrated(new, inductor):
    x = new(4096, 4096)
    a100, h100, b200 = (
        inductor(torch.mm, x, x, target=target(name)).cost for name in ("sm_80", "sm_90", "sm_100")
    )
    assert a100.estimated_us > 2 * h100.estimated_us > 2 * b200.estimated_us
    assert h100.caveats == []
    assert all("uncalibrated" in each.caveats[0] for each in (a100, b200))


def test_attention_that_a_checkpoint_computes_again(new, inductor):
    def block(x):
        return F.scaled_dot_product_attention(x, x, x).sin()

    x = new(2, 4, 128, 64, grad=True)
    cost = inductor(lambda x: checkpoint(block, x, use_reentrant=False), x, backward=True).cost
    shapes = [each.shape for each in cost.kernels if each.kind == "attention"]
    assert shapes == [(2, 4, 128, 128, 64)] * 3


def test_a_model_that_is_an_argument_is_the_root_of_the_paths(new, inductor):
    model = nn.ModuleDict({"head": nn.Linear(64, 64, False, new.device, torch.bfloat16)})
    cost = inductor(lambda model, x: model.head(x), model, new(64, 64)).cost
    assert [each.module for each in cost.kernels] == ["head"]


@pytest.mark.padmm(targets=["sm_90"])
def test_a_tensor_in_another_order_than_the_kernels_others_is_transposed(new, inductor):
    def traffic(fn, *sizes):
        (kernel,) = inductor(fn, *(new(*size) for size in sizes)).cost.kernels
        return kernel.traffic

    rows, columns = (8, 256, 384), (8, 384, 256)
    assert traffic(lambda x, y: x + y, rows, rows).keys() == {"plain"}
    mixed = traffic(lambda x, y: x + y.mT, rows, columns)
    assert mixed["plain"] == 2 * mixed["transposed"]
    assert "transposed" not in traffic(lambda x: x.t().contiguous(), (1024, 512))


@pytest.mark.padmm(targets=["sm_90"])
def test_adds_into_a_small_table_wait_for_each_other(new, inductor):
    def time_us(size):
        table, values = new(size).float(), new(1 << 20).float()
        index = torch.zeros_like(values, dtype=torch.int64)
        run = inductor(lambda t, i, v: t.index_put((i,), v, accumulate=True), table, index, values)
        return run.cost.estimated_us

    assert time_us(256) > 10 * time_us(1 << 20)


@pytest.mark.padmm(targets=["sm_90"])
def test_a_matmul_is_priced_unpadded_where_inductor_is_likely_to_decline_padding(new, inductor):
    def share_of_unpadded(tokens):
        operands = new(tokens, 768), new(250002, 768)
        by_default, unpadded = (
            inductor(lambda x, w: (x @ w.t()).amax(-1), *operands, config=config).cost.estimated_us
            for config in ({}, {"shape_padding": False})
        )
        return by_default / unpadded

    assert share_of_unpadded(1024) == pytest.approx(1)
    assert share_of_unpadded(16384) < 0.7


@pytest.mark.padmm(targets=["sm_90"])
def test_a_transposed_operand_with_padded_strides_is_between_aligned_and_misaligned(new, inductor):
    def time_us(size, stride):
        a, b = new(4096, stride)[:, :size].t(), new(4096, 1024)
        return inductor(torch.mm, a, b, config={"shape_padding": False}).cost.estimated_us

    assert 1.2 * time_us(32000, 32000) < time_us(32001, 32064) < 0.5 * time_us(32001, 32001)


@pytest.mark.padmm(targets=["sm_90"])
def test_rows_with_room_behind_them_are_padded_without_a_copy(new, inductor):
    def copied_bytes(config):
        operands = new(8192, 30522), new(30522, 768)
        cost = inductor(lambda x, w: x.softmax(-1) @ w, *operands, config=config).cost
        (matmul,) = (each for each in cost.kernels if each.kind == "matmul")
        return matmul.pad_copy_bytes

    weight, rows = 2 * 2 * 30522 * 768, 2 * 2 * 8192 * 30522
    assert copied_bytes({}) == weight
    assert copied_bytes({"comprehensive_padding": False}) == weight + rows


def test_arithmetic_on_scalars_is_done_once_for_a_threads_elements(new, inductor):
    def scaled(x, largest):  # as fp8 training does
        return x * (448 / largest.double()).float()

    x = new(1 << 22, dtype=torch.float32)
    for largest, share in [(new(dtype=torch.float32), 1 / 8), (torch.zeros_like(x), 1)]:
        (kernel,) = inductor(scaled, x, largest).cost.kernels
        assert kernel.arithmetic["divide64"] == share * x.numel()
        assert kernel.dtype == ("float64" if largest.ndim else "float32")


def test_a_tied_heads_gradient_is_the_heads_though_the_tables_is_added_to_it(new, inductor):
    with torch.device(new.device):
        model = nn.Sequential(nn.Embedding(512, 64), nn.Linear(64, 512, bias=False))
    model[1].weight = model[0].weight
    cost = inductor(model, new(128, dtype=torch.int64), backward=True).cost
    matmuls = [each for each in cost.kernels if each.kind == "matmul"]
    assert "addmm" in {each.op for each in matmuls}
    assert [each.module for each in matmuls] == ["1"] * 3
