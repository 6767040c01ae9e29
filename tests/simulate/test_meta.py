"""Meta tensors on a simulated GPU."""

import psutil
import pytest
import torch
from conftest import NO_GPU

from pytest_padmm.compile.targets import unmet_need

pytestmark = [
    pytest.mark.padmm(targets=["sm_90"]),
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
]


def test_a_captured_model_of_terabytes_keeps_its_tie_and_takes_no_memory(inductor):
    with torch.device("meta"):
        table, head = torch.nn.Embedding(1 << 24, 1 << 16), torch.nn.Linear(1 << 16, 1 << 24, False)
        ids = torch.zeros(64, dtype=torch.int64)
    head.weight = table.weight
    before = psutil.Process().memory_info().rss
    run = inductor(lambda ids: head(table(ids)).sum(), ids, backward=True)
    assert psutil.Process().memory_info().rss - before < 1 << 30
    assert len(run.matmuls) == 3
    assert head.weight is table.weight
    assert head.weight.is_meta
    assert run.cost.peak_bytes < 3.1 * head.weight.nbytes  # itself, and two parts of its gradient


@pytest.mark.parametrize("device", ["meta", torch.device("meta")], ids=repr)
def test_a_tensor_that_is_made_on_the_models_own_device_is_on_the_gpu(device, inductor):
    def fn(x):
        made = torch.arange(8, device=device) + torch.tensor([0.5] * 8, device=device)
        return x.to(device) + made + torch.ones(8).to(device)

    run = inductor(fn, torch.empty(4, 8, device=device))
    run.code.check("empty_strided_cuda((4, 8)")
    run.code.call.check_not("meta")


@torch.library.custom_op("test_meta::grouped_mm", mutates_args=())
def grouped_mm(x: torch.Tensor, weights: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    parts = x.tensor_split(offs.tolist()[:-1])
    return torch.cat([part @ weight for part, weight in zip(parts, weights, strict=True)])


def weight_gradients(ctx, gradient):
    x, _, offs = ctx.saved_tensors
    pairs = zip(*(each.tensor_split(offs.tolist()[:-1]) for each in (x, gradient)), strict=True)
    return None, torch.stack([part.t() @ own for part, own in pairs]), None


grouped_mm.register_fake(lambda x, weights, offs: x.new_empty(len(x), weights.shape[2]))
grouped_mm.register_autograd(
    weight_gradients, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def test_a_backward_pass_that_loops_over_groups_finds_them_of_one_size(inductor):
    with torch.device("meta"):
        x, weights = torch.empty(96, 16), torch.empty(4, 16, 32, requires_grad=True)
        ends = torch.empty(4, dtype=torch.int32)
    experts = torch.compiler.disable(lambda x: grouped_mm(x, weights, ends))
    run = inductor(lambda x: experts(x.sin()).sum(), x, backward=True)
    shapes = [k.shape for k in run.cost.kernels if k.kind == "matmul" and k.phase == "backward"]
    assert shapes == [(1, 16, 24, 32)] * 4


def test_an_op_with_no_meta_kernel_runs_on_zeros(inductor):
    def loss(x, weight, labels, lengths):
        scores = (x @ weight).log_softmax(-1)
        with torch.backends.cudnn.flags(enabled=False):  # as transformers does
            return torch.nn.functional.ctc_loss(scores, labels, lengths, lengths)

    with torch.device("meta"):
        x, weight = torch.zeros(50, 2, 64), torch.zeros(64, 32, requires_grad=True)
        labels, lengths = torch.zeros(2, 5, dtype=torch.int64), torch.zeros(2, dtype=torch.int64)
    run = inductor(loss, x, weight, labels, lengths, backward=True)
    assert [each.phase for each in run.matmuls] == ["forward", "backward"]
    assert "ctc_loss_backward" in {each.op for each in run.cost.kernels}


@pytest.mark.parametrize("autocast", [False, True])
def test_a_custom_op_whose_size_depends_on_values_runs_on_zeros(autocast, inductor):
    nms = pytest.importorskip("torchvision.ops").nms

    def detect(x):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            boxes = x @ x
            return boxes[nms(boxes[:, :4], boxes[:, 4], 0.5)]

    run = inductor(detect, torch.empty(8, 8, device="meta"))
    assert "torchvision::nms" in {each.op for each in run.cost.kernels}


def test_small_real_tensors_keep_their_values(inductor):
    weight = torch.empty(24, 32, device="meta")

    def fn(x, lengths):
        return [part @ weight for part in x.split((lengths * 2).cumsum(0).tolist())]

    run = inductor(fn, torch.empty(14, 24, device="meta"), torch.tensor([2, 3]))
    assert [each.shape for each in run.matmuls] == [(4, 24, 32), (10, 24, 32)]


def test_a_real_tensor_cannot_take_a_gradient_from_meta_ones(project):
    project.write(
        test_a="""
        import torch

        def test_it(inductor):
            weight = torch.empty(24, 32, device="meta")
            inductor(lambda x: x @ weight, torch.ones(16, 24, requires_grad=True), backward=True)
        """
    )
    result = project.run("-rs", target="sm_90")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*cannot tell what * does with a meta tensor*invalid gradient*"])


def test_reads_of_missing_values_and_requests_for_them(project):
    project.write(
        test_a="""
        import torch

        def goes_on(x):
            return x @ x if x.sum().item() == 0 else x

        def divides(x):
            return x * (1 / x.sum().item())

        def test_zeros(inductor, padding_baseline):
            padding_baseline.check(inductor(goes_on, torch.empty(8, 8, device="meta")))

        def test_no_way_on(inductor):
            inductor(divides, torch.empty(8, 8, device="meta"))

        def test_output(inductor):
            inductor(torch.neg, torch.empty(8, device="meta")).output

        def test_captured(inductor):
            weight = torch.empty(8, device="meta")
            inductor(lambda: -weight).assert_matches_eager()
        """
    )
    result = project.run("--padmm", "--padmm-update", target="sm_90")
    result.assert_outcomes(passed=1, skipped=3)
    result.stdout.fnmatch_lines_random(
        [
            "*sm_90 took zeros where test_a.py:4 reads a meta tensor*",
            "1 skipped: sm_90 cannot tell the values that test_a.py:7 reads*ZeroDivisionError*",
            "2 skipped: sm_90 cannot tell values, which meta tensors do not have",
        ]
    )
    result = project.run("-rs", target="cpu")
    result.assert_outcomes(skipped=4)
    result.stdout.fnmatch_lines(["*needs a simulated GPU*meta tensors have no values*"])


def asserts(x):
    assert (x >= 0).all()


def checks(x):
    torch._check_tensor_all(x >= 0)  # as transformers does for an image's tokens


def raises_unless(x, wanted=True):
    if wanted and x is not None and not torch.isfinite(x).all().item():
        raise FloatingPointError


def raises_if(x):
    if x.isnan().any() or x.max() > 1e4:
        raise FloatingPointError


def raises_else(x):
    is_finite = x.isfinite().all()
    if is_finite:
        x.neg()
    else:
        raise FloatingPointError


@pytest.mark.parametrize("check", [asserts, checks, raises_unless, raises_if, raises_else])
def test_a_models_check_of_its_values_passes_and_is_a_sync(check, inductor):
    def step(x):
        check(x)
        return x @ x

    run = inductor(step, torch.empty(8, 8, device="meta"))
    assert len(run.matmuls) == 1
    assert run.cost.host_syncs[0].reason.startswith("an if,")


@pytest.mark.skipif(torch.__version__ < "2.14", reason="an older Dynamo asks the driver")
def test_code_may_select_its_gpu(inductor):
    def fn(x):
        with torch.cuda.device(x.device):
            return x @ x

    assert len(inductor(fn, torch.empty(8, 8, device="meta")).matmuls) == 1


def test_an_optimizer_that_has_stepped_before(inductor):
    weight = torch.nn.Parameter(torch.empty(8, 8, device="meta"))
    weight.grad, optimizer = torch.empty_like(weight), torch.optim.AdamW([weight])
    optimizer.step()
    assert inductor(optimizer.step).cost.kernels


@NO_GPU
def test_an_event_skips_with_its_line(project):
    project.write(
        test_a="""
        import torch

        def timed(x):
            torch.cuda.Event().record()
            return x @ x

        def test_it(inductor):
            inductor(timed, torch.empty(8, 8, device="meta"))
        """
    )
    result = project.run("-rs", target="sm_90")
    result.stdout.fnmatch_lines(["*cannot tell what test_a.py:4 does, since it needs a GPU*"])


def test_dynamic_sizes_are_traced_once(inductor):
    layer = torch.nn.Linear(24, 32, device="meta")
    run = inductor(layer, torch.empty(16, 24, device="meta"), dynamic=True)
    assert run(torch.empty(99, 24, device="meta")).shape == (99, 32)
    assert [graph.phase for graph in run.graphs].count("forward") == 1


@pytest.fixture
def one_of_four_ranks():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    yield torch.distributed.init_device_mesh("cuda", (4,))
    torch.distributed.destroy_process_group()


def test_one_rank_of_a_tensor_parallel_model(one_of_four_ranks, inductor):
    from torch.distributed.tensor import parallel

    with torch.device("meta"):
        model = torch.nn.Sequential(torch.nn.Linear(1152, 4304), torch.nn.Linear(4304, 1152))
        x = torch.zeros(4096, 1152, dtype=torch.bfloat16)
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(model.bfloat16(), one_of_four_ranks, plan)
    cost = inductor(lambda x: model(x).float().sum(), x, backward=True).cost
    assert {each.why for each in cost.slow_paths} == {"a width of 1076 is not a multiple of 8"}
    assert [(each.op, each.gpus) for each in cost.collectives] == [("all_reduce", 4)]
    assert not any("wait_tensor" in each.op for each in cost.kernels)
