"""`pinned`: Inductor follows a plan, and nothing else changes."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from plan_files import N, T, backend_fixture, key, matmuls_run  # noqa: F401
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache

from pytest_padmm import PlanWarning
from pytest_padmm.rules.plans import Treatment

pytestmark = pytest.mark.padmm(targets=["cuda", "cpu"])


@pytest.mark.parametrize("op", ["mm", "addmm", "bmm"])
def test_each_subset_of_dims_keeps_values_and_strides(op, backend, strided, inductor):
    paddings = list(itertools.product((0, 3), (0, 25), (0, 1)))
    layouts = itertools.cycle([(N, T), (T, N), (T, T), (N, N), (N, T)])
    batch, choices, operands = (2,) if op == "bmm" else (), {}, []
    for index, (padding, (a, b)) in enumerate(zip(paddings * 2, layouts, strict=False)):
        m, k, n = 5, 7 + index, 11
        choices[key(m, k, n, (a, b), *batch)] = Treatment(padding, own_layout=index < 8)
        bias = [[(n,), (m, n), (1, n), (m, 1), ()][index % 5]] if op == "addmm" else []
        sizes = [*((each, None) for each in bias), ((*batch, m, k), a), ((*batch, k, n), b)]
        operands.append([strided(size, layout=way, values="exact") for size, way in sizes])

    def multiply(operands):
        return [getattr(torch, op)(*each) for each in operands]

    run = inductor(multiply, operands, backend=backend(choices), config={"force_shape_pad": True})
    assert [(p.padding, p.reason) for p in run.matmuls] == [(p, "pinned") for p in paddings * 2]
    run.assert_matches_eager(check_stride=True, exact=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda y: y.t()[1:],
        lambda y: y.view(-1) * 2,
        lambda y: y.as_strided((4, 6), (6, 1), 3) + 1,
        lambda y: torch.view_as_complex(y.view(4, 5, 2)).real * 2,
        lambda y: y.view(torch.int32) // 1024,
        lambda y: torch.slice_scatter(y, y[:1] * 2, 0, 1, 2),
    ],
    ids=["view", "flattened", "as_strided", "complex", "bits", "scatter"],
)
@pytest.mark.filterwarnings("ignore:Torchinductor does not support")
def test_users_of_the_result_do_not_see_its_padding(use, backend, strided, inductor):
    a, b = strided((4, 8), values="exact"), strided((8, 10), values="exact")
    plan = backend({key(4, 8, 10): Treatment((0, 0, 6))})
    run = inductor(lambda a, b: use(a @ b), a, b, backend=plan)
    assert run.matmuls[0].padding == (0, 0, 6)
    torch.testing.assert_close(run.output, use(a @ b), rtol=0, atol=0, check_stride=True)


def test_gradients_follow_their_own_entries_and_share_padded_copies(backend, strided, inductor):
    x, w = strided((4, 8), requires_grad=True), strided((9, 8), requires_grad=True)
    choices = {
        key(4, 8, 9, (N, T)): Treatment((0, 0, 3)),
        key(4, 9, 8): Treatment((0, 3, 0)),
        key(9, 4, 8, (T, N)): Treatment((0, 0, 0)),
    }
    run = inductor(
        lambda x, w: F.linear(x, w).tanh(),
        *(x, w),
        backward=True,
        backend=backend(choices),
        config={"force_shape_pad": True},
    )
    assert {p.shape: p.padding for p in run.matmuls} == {
        each.shape: choice.padding for each, choice in choices.items()
    }
    run.assert_matches_eager(check_stride=True)
    run.code.forward.check("((12, 8), (8, 1)")
    run.code.backward.call.check_not("((12, 8), (8, 1)")


def test_other_matmuls_are_left_to_inductor(backend, strided, inductor):
    a, b, c = strided((4, 8)), strided((8, 5)), strided((8, 7))
    plan = backend({key(4, 8, 5): Treatment((0, 0, 0))})
    run = inductor(lambda a, b, c: (a @ b, a @ c), a, b, c, backend=plan, timings=(2, 1))
    assert (run.matmuls[0].reason, run.matmuls[0].trials) == ("pinned", ())
    assert run.matmuls[1].reason in ("timed", "memory_bound")


def test_a_recompile_with_a_dynamic_batch_follows_the_plan(backend, padmm_target):
    layer = torch.nn.Linear(8, 9, bias=False, device=padmm_target.device)
    choices = {
        key(5, 8, 9, (N, T)): Treatment((3, 0, 7)),
        key(9, 5, 8, (T, N)): Treatment((7, 0, 0)),
    }
    step = torch.compile(lambda x: layer(x).tanh().sum(), backend=backend(choices))
    for rows, padded in ((5, 8), (6, 6), (20, 20)):
        x = torch.randn(rows, 8, device=padmm_target.device)
        assert matmuls_run(lambda x: step(x).backward(), x) == sorted(
            [(padded, 8, 16), (16, rows, 8)]
        )
        gradients = (torch.autograd.grad(y, layer.weight) for y in (step(x), layer(x).tanh().sum()))
        torch.testing.assert_close(*gradients)


def test_no_cache_bypasses_a_plan_or_hands_it_to_another_compile(backend, strided):
    a, b = strided((4, 8)), strided((8, 5))

    def compiled_with(padding):
        torch.compiler.reset()
        way = backend({key(4, 8, 5): Treatment((0, 0, padding))}) if padding else "inductor"
        return matmuls_run(torch.compile(lambda a, b: a @ b, backend=way), a, b)[0][2]

    hits = counters["inductor"]["fxgraph_cache_hit"]
    with fresh_cache():
        assert [compiled_with(each) for each in (0, 3, 0, 11, 3)] == [5, 8, 5, 16, 8]
    assert counters["inductor"]["fxgraph_cache_hit"] - hits == 2


def test_a_plan_from_another_gpu_warns(backend):
    with pytest.warns(PlanWarning, match="measured on Another GPU, and this machine has"):
        backend({}, gpu="Another GPU")


@pytest.mark.parametrize("breaks", [False, True])
def test_an_entry_that_matched_nothing_warns_once_the_whole_function_is_seen(
    breaks, backend, strided
):
    def fn(a, b):
        a = a @ a
        if breaks:
            torch._dynamo.graph_break()
        return a @ b

    plan = backend({key(8, 8, 5): Treatment((0, 0, 0)), key(8, 8, 7): Treatment((0, 0, 0))})
    compiled = torch.compile(fn, backend=plan)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(1 + 2 * breaks):
            compiled(strided((8, 8)), strided((8, 5)))
    (text,) = (str(each.message) for each in caught if each.category is PlanWarning)
    assert text.endswith("matched no matmul: 8x8x7 float32 NN")
    assert plan.unmatched == ["8x8x7 float32 NN"]
