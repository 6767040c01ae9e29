"""The rules for ops that Inductor does not generate, and what happens to an op that has none."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.flop_counter import register_flop_formula

from pytest_padmm.compile.targets import target
from pytest_padmm.gate.compare.cost import record
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.report.findings.cost_text import findings

pytestmark = [pytest.mark.gpu, pytest.mark.padmm(targets=["sm_90", "cuda"])]


def new(*size, dtype=torch.bfloat16):
    return torch.zeros(size, dtype=dtype, device="cuda")


def ops(run):
    return [each.op for each in run.cost.kernels]


def finding(before, now):
    sides = (record(each.cost, "sm_90") for each in (before, now))
    return next(findings(*sides, Context("1", 3, ("", ""))))


def test_inference_mode_runs_the_same_kernels_as_no_grad(gpu_step):
    layer = nn.Sequential(nn.Linear(512, 512), nn.LayerNorm(512), nn.RMSNorm(512), nn.Dropout())
    layer.to("cuda", torch.bfloat16)

    def step(x):
        heads = layer(x.to("cuda")).view(8, 8, 128, 64)
        return F.scaled_dot_product_attention(heads, heads, heads)

    x = torch.zeros(8, 128, 512, dtype=torch.bfloat16)
    plain, inference = (gpu_step(mode()(step), x) for mode in (torch.no_grad, torch.inference_mode))
    assert ops(inference) == ops(plain)
    assert inference.cost.flops == plain.cost.flops > 0
    assert {"native_dropout", "fused_rms_norm"} < set(ops(plain))


def test_eager_convolutions_keep_their_layout_and_add_their_bias(gpu_step):
    layers = [nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.Conv2d(64, 64, 1)]
    model = nn.Sequential(*layers).to("cuda", memory_format=torch.channels_last)
    run = gpu_step(torch.no_grad()(model), new(8, 64, 66, 66, dtype=torch.float32))
    assert run.output.is_contiguous(memory_format=torch.channels_last)
    assert ops(run)[-2:] == ["convolution", "add"]
    assert not any("channels_first" in each.traits for each in run.cost.kernels)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_is_one_op_whose_time_follows_its_length(gpu_step, kind):
    layer = kind(256, 256, 2, bidirectional=True).cuda()

    def step(x):
        layer(x)[0].sum().backward()

    short, long = (gpu_step(step, new(n, 32, 256, dtype=torch.float32)) for n in (64, 256))
    assert {"cudnn_rnn", "cudnn_rnn_backward"} < set(ops(long))
    assert len(ops(long)) == len(ops(short))
    assert 3 < long.cost.estimated_us / short.cost.estimated_us < 4.5
    assert not long.cost.caveats


def test_an_embedding_bag_costs_its_lookups_and_not_its_table(gpu_step):
    def time_us(rows, lookups):
        table, indices = new(rows, 128, dtype=torch.float32), new(4096, lookups, dtype=torch.int64)
        return gpu_step(F.embedding_bag, indices, table).cost.estimated_us

    assert time_us(1 << 22, 64) == pytest.approx(time_us(1 << 19, 64))
    assert time_us(1 << 16, 256) > 3 * time_us(1 << 16, 64)


def test_a_grouped_matmul_is_a_loop_with_a_sync_before_hopper(inductor):
    x, weights = (
        torch.empty(size, dtype=torch.bfloat16, device="meta")
        for size in [(4096, 512), (8, 512, 1024)]
    )
    ends = torch.arange(1, 9, dtype=torch.int32) * 512

    def step(x, weights, ends):
        return torch.compiler.disable(F.grouped_mm)(x.sin(), weights, offs=ends)

    a100, h100 = (inductor(step, x, weights, ends, target=target(n)).cost for n in ("a100", "h100"))
    assert [sum(k.kind == "matmul" for k in each.kernels) for each in (a100, h100)] == [8, 1]
    assert (len(a100.host_syncs), len(h100.host_syncs)) == (1, 0)


@pytest.mark.parametrize("is_made_in_the_graph", [False, True])
def test_flex_attention_costs_the_blocks_that_its_mask_keeps(gpu_step, is_made_in_the_graph):
    def window(batch, head, query, key):
        return (query >= key) & (query - key < 256)

    def new_mask():
        return create_block_mask(window, None, None, 2048, 2048, device="cuda")

    @torch.compile
    def attend(x, mask):
        return flex_attention(x, x, x, block_mask=mask or new_mask())

    x, mask = new(2, 8, 2048, 64).requires_grad_(), None if is_made_in_the_graph else new_mask()
    run = gpu_step(lambda: attend(x, mask).sum().backward())
    kept = (16 + 15 + 14) / 16**2
    assert run.cost.flops == pytest.approx(kept * 14 * 2 * 8 * 2048**2 * 64)
    assert not run.cost.caveats


@torch.library.custom_op("padmm_tests::unknown", mutates_args=())
def unknown(x: torch.Tensor, rounds: int) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("padmm_tests::known_mm", mutates_args=())
def known(x: torch.Tensor, rounds: int) -> torch.Tensor:
    return x.clone()


for op in (unknown, known):
    op.register_fake(lambda x, rounds: torch.empty_like(x))


@register_flop_formula(torch.ops.padmm_tests.known_mm)
def known_flops(x_shape, rounds, out_shape):
    return rounds * x_shape[0] * x_shape[1] ** 2


@pytest.mark.parametrize("wrap", [lambda fn: fn, torch.compile], ids=["eager", "compiled"])
def test_a_custom_op_is_priced_by_its_flop_formula(gpu_step, wrap):
    few, many = (gpu_step(wrap(lambda x, n=n: known(x, n)), new(4096, 4096)) for n in (2, 20))
    assert many.cost.flops == 20 * 4096**3
    assert many.cost.estimated_us > 5 * few.cost.estimated_us
    assert (finding(few, many).status, many.cost.caveats) == ("slower", [])


def test_work_that_has_no_price_is_never_the_same_or_faster(gpu_step):
    x = new(4096, 4096)
    matmul, two, again, nine = (
        gpu_step(*each) for each in [(torch.mm, x, x), *((unknown, x, n) for n in (2, 2, 9))]
    )
    assert finding(two, again).status == "same"
    for before, now, words in [(matmul, two, "is new"), (two, nine, "changed")]:
        found = finding(before, now)
        assert found.is_regression
        assert f"padmm_tests::unknown {words}, and its time cannot be estimated" in found.message
        assert "register_flop_formula" in found.message


def test_an_aten_op_without_a_rule_has_no_price(gpu_step):
    run = gpu_step(torch.linalg.matrix_exp, new(1024, 1024, dtype=torch.float32))
    assert "linalg_matrix_exp is estimated from the bytes" in run.cost.caveats[0]


def test_an_edit_of_a_hand_written_kernel_has_no_price(gpu_step):
    def plain():
        @triton.jit
        def kernel(x):
            tl.store(x, tl.load(x) + 1)

        return kernel

    def commented():
        @triton.jit
        def kernel(x):
            tl.store(x, tl.load(x) + 1)  # one more

        return kernel

    def edited():
        @triton.jit
        def kernel(x):
            tl.store(x, tl.exp(tl.load(x)))

        return kernel

    x = new(16, dtype=torch.float32)
    runs = [gpu_step(make()[(1,)], x) for make in (plain, commented, edited)]
    assert [finding(runs[0], each).status for each in runs[1:]] == ["same", "changed"]


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_a_fused_optimizer_writes_weights_of_any_size(gpu_step, kind):
    weight = nn.Parameter(new(1 << 14, 1 << 13))
    weight.grad = torch.zeros_like(weight)
    assert gpu_step(kind([weight], fused=True).step).cost.bytes_moved >= 3 * weight.nbytes
