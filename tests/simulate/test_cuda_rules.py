"""A simulated GPU follows CUDA's rules, inside graphs and between them."""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import config
from torch.utils.checkpoint import checkpoint

from pytest_padmm.compile.targets import unmet_need

pytestmark = [
    pytest.mark.padmm(targets=["sm_90"]),
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
]
both_devices = pytest.mark.parametrize("device", ["cpu", "meta"])


def operands(device, grad=False):
    return (torch.randn(size, device=device, requires_grad=grad) for size in [(16, 24), (24, 32)])


def dtypes(run):
    return [str(each.dtype).removeprefix("torch.") for each in run.matmuls]


@both_devices
@pytest.mark.parametrize("kind", ["cuda", "cpu"])
def test_autocast_inside_the_function(device, kind, inductor):
    def fn(a, b):
        with torch.autocast(kind, torch.bfloat16):
            return (a @ b).softmax(-1)  # which only CUDA's autocast widens

    run = inductor(fn, *operands(device, grad=True), backward=True)
    assert dtypes(run) == ["bfloat16"] * 3
    assert run().dtype == torch.float32
    if device == "cpu":
        run.assert_matches_eager()


@both_devices
@pytest.mark.parametrize("kind", ["cuda", "cpu"])
def test_autocast_around_the_compile_lasts_for_later_calls(device, kind, inductor):
    with torch.autocast(kind):
        run = inductor(torch.mm, *operands(device))
    assert run().dtype == torch.float16
    assert dtypes(run) == ["float16"]


def test_autocast_as_a_decorator_made_before_the_test(project):
    project.write(
        test_a="""
        import torch

        @torch.autocast("cuda", torch.bfloat16)
        def narrow(a):
            return a @ a

        def test_it(inductor):
            run = inductor(lambda a: narrow(a) + 1, torch.ones(8, 8))
            assert run.matmuls[0].dtype == run.output.dtype == torch.bfloat16
        """
    )
    project.run(target="sm_90").assert_outcomes(passed=1)


@both_devices
def test_device_branches_and_new_tensors(device, inductor):
    def on_gpu(x):
        assert (x.device.type, x.is_cuda, torch.cuda.is_available()) == ("cuda", True, True)
        assert torch.cuda.get_device_capability() == (9, 0)
        return x + torch.ones(32, device="cuda") + torch.arange(32, device=x.device)

    def fn(a, b):
        x = torch.compiler.disable(on_gpu)(on_gpu(a @ b))
        return x @ b.t().cuda()

    run = inductor(fn, *operands(device))
    assert [each.shape for each in run.matmuls] == [(16, 24, 32), (16, 32, 24)]
    assert "cpp_fused" not in str(run.code)
    if device == "cpu":
        run.assert_matches_eager()


@both_devices
def test_inductors_own_random_numbers(device, inductor):
    run = inductor(F.dropout, next(operands(device)), config={"fallback_random": False})
    run.code.check("aten.randint.low_out(").check_not("native_dropout.default(")


def test_reading_the_gpus_properties_breaks_no_graph(inductor):
    def fn(x):
        return x * torch.cuda.get_device_properties(x.device).multi_processor_count

    assert inductor(fn, torch.ones(3), fullgraph=True).output.tolist() == [132] * 3


def test_dropout_is_cudas_fused_op(inductor):
    x = torch.randn(64, 64, requires_grad=True)
    run = inductor(lambda x: F.dropout(x, 0.1), x, backward=True)
    run.code.check("native_dropout").check_not("bernoulli")


@both_devices
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_computes_again(device, reentrant, inductor):
    def fn(a, b):
        return checkpoint(lambda a, b: (a @ b).sin(), a, b, use_reentrant=reentrant)

    run = inductor(fn, *operands(device, grad=True), backward=True)
    assert [each.phase for each in run.matmuls] == ["forward"] + ["backward"] * 3
    if device == "cpu":
        run.assert_matches_eager()


@both_devices
def test_a_branch_in_the_graph(device, inductor):
    def fn(a, b):
        return torch.cond(a.sum() > 0, lambda a, b: a @ b, lambda a, b: -(a @ b), (a, b))

    run = inductor(fn, *operands(device))
    assert len(run.matmuls) == 2
    if device == "cpu":
        run.assert_matches_eager()


@both_devices
def test_flex_attention(device, inductor):
    from torch.nn.attention.flex_attention import flex_attention

    x = torch.randn(1, 2, 128, 64, device=device, dtype=torch.float16)
    run = inductor(lambda x: flex_attention(x, x, x, lambda s, b, h, q, k: s + (q - k) / 99), x)
    run.code.check("triton_tem_")
    assert run().shape == x.shape
    assert device == "meta" or run.output.isfinite().all()


@torch.library.custom_op("padmm_tests::flat", mutates_args=(), tags=[torch.Tag.needs_exact_strides])
def flat(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided(x.shape, (x.shape[1], 1)) * 2


flat.register_fake(torch.empty_like)


@both_devices
def test_a_custom_op_gets_the_layout_that_it_needs(device, inductor):
    a, b = torch.randn(4, 8, device=device), torch.randn(8, 5, device=device)
    run = inductor(lambda a, b: flat((a @ b).contiguous()), a, b, config={"force_shape_pad": True})
    assert run.matmuls[0].padding == (0, 0, 3)
    if device == "cpu":
        run.assert_matches_eager()


def test_a_wrong_rewrite_in_the_last_pass_is_red(inductor):
    def rewrite(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    with config.patch(post_grad_custom_post_pass=rewrite):
        run = inductor(lambda a, b: (a @ b).sin(), *operands("cpu"))
    with pytest.raises(AssertionError, match="output"):
        run.assert_matches_eager()


@both_devices
def test_a_step_with_its_optimizer(device, inductor, request):
    if device == "cpu" and torch.__version__ >= "2.16":
        reason = "a host scalar is taken to be on the GPU, and Dynamo gives up on the step"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    layer = torch.nn.Linear(24, 33, device=device)
    adam, before = torch.optim.AdamW(layer.parameters()), layer.weight.detach().clone()

    def step(x):
        layer(x).square().mean().backward()
        adam.step()
        adam.zero_grad()

    run = inductor(step, torch.randn(16, 24, device=device))
    assert [each.shape for each in run.matmuls] == [(16, 24, 33), (33, 16, 24)]
    run.code.check("triton_for_fused")  # a GPU's optimizer updates all weights in one kernel
    assert device == "meta" or not torch.equal(layer.weight, before)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="needs a machine with no GPU")
def test_what_needs_the_driver_is_named(project):
    project.write(
        test_a="""
        import torch

        def fn(x):
            torch.compiler.disable(lambda: torch.cuda.CUDAGraph().capture_begin())()
            return x + 1

        def test_it(inductor):
            inductor(fn, torch.ones(3))
        """
    )
    result = project.run("-rs", target="sm_90")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*cannot tell what test_a.py:4 does, since it needs a GPU*"])


@both_devices
@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_stays_on_and_reads_its_flag(fused, device, inductor):
    model = torch.nn.Linear(64, 64, device=device)
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=fused), torch.GradScaler()

    def step(x):
        with torch.autocast("cuda", torch.float16):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    cost = inductor(step, torch.ones(8, 64, device=device)).cost
    assert any("non_finite_check" in each.op for each in cost.kernels)
    assert [each.reason for each in cost.host_syncs] == [".item()"] * (not fused)
    assert cost.slow_paths == []  # its scale is inverted in float64


@both_devices
@pytest.mark.parametrize("made_inside", [False, True])
def test_a_jagged_tensor(made_inside, device, inductor):
    layer, values = torch.nn.Linear(32, 13, device=device), torch.randn(90, 32, device=device)
    offsets = torch.tensor([0, 10, 40, 90], device=device)

    def jagged():
        return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=10, max_seqlen=50)

    batch = None if made_inside else jagged()
    run = inductor(lambda: layer(jagged() if made_inside else batch).values(), backward=True)
    assert run.matmuls[0].shape == (90, 32, 13)
    assert [each.phase for each in run.cost.kernels if each.flops] == ["forward", "backward"]
    if device == "cpu":
        run.assert_matches_eager()


def test_a_hook_changes_the_gradient_of_its_own_tensor(inductor):
    def fn(a, b):
        left, right = (a @ b).chunk(2, 1)
        right.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        return left, right

    inductor(fn, *operands("cpu", grad=True), backward=True).assert_matches_eager()
