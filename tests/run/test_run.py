"""The `inductor` fixture on the real Inductor."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import config as inductor_config
from torch._inductor.fx_passes import pad_mm

from pytest_padmm import CompileError, TorchChangedError

FORCED = {"force_shape_pad": True}


@pytest.fixture
def odd(strided):
    return strided((5, 7)), strided((7, 9))


def head(a, b):
    return a @ b


def test_a_matmul_says_what_happened_and_where(inductor, odd):
    (matmul,) = inductor(head, *odd, config=FORCED).matmuls
    assert (matmul.op, matmul.shape, matmul.batch) == ("mm", (5, 7, 9), None)
    assert (matmul.dtype, matmul.phase, matmul.timings) == (torch.float32, "forward", None)
    assert (matmul.padding, matmul.misalignment) == ((3, 1, 3), (3, 1, 3))
    assert matmul.reason == "forced"
    assert matmul.source.endswith(f"test_run.py:{head.__code__.co_firstlineno + 1}")


@pytest.mark.parametrize(
    ("reason", "padded", "k", "dtype", "options"),
    [
        ("aligned", False, 8, torch.float32, {"config": FORCED}),
        ("disabled", False, 7, torch.float32, {"config": {"shape_padding": False}}),
        ("disabled", False, 7, torch.float32, {"config": {"pattern_matcher": False}}),
        ("ineligible", False, 7, torch.float64, {"config": FORCED}),
        ("deterministic", False, 7, torch.float32, {"config": {"deterministic": True}}),
        ("timed", True, 7, torch.float32, {"timings": (1.2, 1.0)}),
        ("timed", False, 7, torch.float32, {"timings": (1.05, 1.0)}),
    ],
)
def test_reasons(reason, padded, k, dtype, options, strided, inductor):
    a, b = strided((8, k), dtype=dtype), strided((k, 8), dtype=dtype)
    (matmul,) = inductor(head, a, b, **options).matmuls
    assert (matmul.reason, matmul.padded) == (reason, padded)
    assert matmul.timings == options.get("timings")


def test_a_timing_is_real_on_a_gpu_and_missing_elsewhere(padmm_target, strided, inductor):
    a, b = strided((2047, 2047)), strided((2047, 2047))
    first, second = inductor(lambda a, b: (a @ b, b @ a), a, b).matmuls
    if padmm_target.name == "cuda":
        assert {first.reason, second.reason} == {"timed", "cached"}
        assert first.timings == second.timings
        assert min(first.timings) > 0
    else:
        assert (first.reason, first.padding, first.timings) == ("needs_timing", (0, 0, 0), None)
        assert first.misalignment == (1, 1, 1)


def test_padding_is_read_from_the_graph(inductor, odd, monkeypatch):
    real = pad_mm.pad_mm
    monkeypatch.setattr(pad_mm, "pad_mm", lambda a, b, m, k, n, **kw: real(a, b, 0, k + 4, n, **kw))
    (matmul,) = inductor(head, *odd, config=FORCED).matmuls
    assert (matmul.padding, matmul.misalignment) == ((0, 5, 3), (3, 1, 3))


def test_backward_matmuls_follow_the_forward_ones(padmm_target, strided, inductor):
    layer, x = torch.nn.Linear(7, 9).to(padmm_target.device), strided((5, 7), requires_grad=True)
    assert [p.op for p in inductor(layer, x, config=FORCED).matmuls] == ["addmm"]

    run = inductor(layer, x, config=FORCED, backward=True)
    assert [(p.phase, p.padded) for p in run.matmuls] == [
        ("forward", True),
        ("backward", True),
        ("backward", True),
    ]
    run.code.forward.call.check_count("extern_kernels.", 1)
    run.code.backward.call.check_count("extern_kernels.mm(", 2)
    assert run.output.shape == (5, 9)
    gradient = x.grad.clone()
    run.assert_matches_eager()
    assert torch.equal(x.grad, gradient)


def test_gradient_matmuls_padded_with_their_forward_one(strided, inductor):
    """The two gradients are aligned here, but Inductor may replace all three at once."""
    a, b = strided((8, 7), requires_grad=True), strided((7, 8), requires_grad=True)
    run = inductor(head, a, b, backward=True, timings=(2, 1))
    assert sorted((p.shape, p.padding) for p in run.matmuls) == [
        ((7, 8, 8), (1, 0, 0)),
        ((8, 7, 8), (0, 1, 0)),
        ((8, 8, 7), (0, 0, 1)),
    ]
    run.assert_matches_eager()


def test_matmuls_after_a_graph_break_and_in_subgraphs(inductor, odd):
    def fn(a, b):
        c = a @ b
        torch._dynamo.graph_break()
        return torch.cond(
            c.sum() > 0, lambda c, b: (c @ b.t()) + 1, lambda c, b: c[:, :7] + 1, (c, b)
        )

    run = inductor(fn, *odd, config=FORCED)
    assert [(p.shape, p.padding) for p in run.matmuls] == [
        ((5, 7, 9), (3, 1, 3)),
        ((5, 9, 7), (3, 3, 1)),
    ]


def test_padded_strides(strided, inductor):
    def fn(a, b):
        return ((a @ b + 1) @ b).sum()

    operands = strided((2, 16, 2047)), strided((2047, 2047))
    run = inductor(fn, *operands, config=FORCED)
    (buffer,) = run.padded_buffers
    assert (buffer.size, buffer.stride) == ((2, 16, 2047), (32768, 2048, 1))
    assert buffer.unpadded_stride == (32752, 2047, 1)
    run.code.call.check("(2, 16, 2047), (32768, 2048, 1)")
    off = inductor(fn, *operands, config={**FORCED, "comprehensive_padding": False})
    assert off.padded_buffers == []


def broken(a, b):
    c = a + 1
    torch._dynamo.graph_break()
    return c @ b


@pytest.mark.parametrize("fn", [head, broken])
@pytest.mark.padmm(targets=["cuda", "cpu"])
def test_runs_of_one_function_stay_apart(fn, inductor, odd):
    padded = inductor(fn, *odd, config=FORCED)
    plain = inductor(fn, *odd, config={"shape_padding": False})
    for _ in range(2):
        padded(), plain()
        with torch.profiler.profile(record_shapes=True) as profile:
            padded(), plain()
        shapes = [e.input_shapes[0] for e in profile.events() if e.name == "aten::mm"]
        assert shapes == [[8, 8], [5, 7]]
        torch._dynamo.reset()


@pytest.mark.parametrize("fn", [head, broken])
def test_earlier_runs_use_up_no_recompiles_and_make_no_size_dynamic(
    fn, strided, inductor, padmm_target
):
    unlowered = dataclasses.replace(padmm_target, lowers=padmm_target.is_real_gpu)  # Dynamo's job
    for m in range(2, 12):
        operands = strided((m, 8)), strided((8, 8))
        (matmul,) = inductor(fn, *operands, timings=(1, 2), target=unlowered).matmuls
        assert (matmul.shape, matmul.dynamic) == ((m, 8, 8), ())


def test_new_arguments_compile_under_the_config_of_the_start(strided, inductor, odd):
    with inductor_config.patch(force_shape_pad=True):
        run = inductor(head, *odd)
    a = strided((6, 7))
    torch.testing.assert_close(run(a, odd[1]), a @ odd[1])
    assert [(p.reason, p.dynamic) for p in run.matmuls] == [("forced", ()), ("forced", ("m",))]


def test_the_recompile_limit_is_an_error(strided, inductor):
    b = strided((8, 8))
    run = inductor(head, strided((2, 8)), b, dynamic=False, timings=(1, 2))
    for m in range(3, 10):
        run(strided((m, 8)), b)
    with pytest.raises(CompileError, match="recompile limit of 8"):
        run(strided((10, 8)), b)


def test_failures_to_compile_name_their_cause(inductor, odd):
    with pytest.raises(CompileError, match="same reduction dim"):
        inductor(head, odd[0], odd[0])
    with pytest.raises(CompileError, match="graph_break"):
        inductor(broken, *odd, fullgraph=True)
    with pytest.raises(CompileError, match="nothing reached Inductor"):
        inductor(torch.compiler.disable(head), *odd)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"config": {"force_shape_padd": True}}, "did you mean 'force_shape_pad'"),
        ({"config": {"shape_padding": "0"}}, "True or False"),
        ({"timings": (1, 0)}, "both positive"),
        ({"timings": 3}, "plain_ms, padded_ms"),
        ({"backend": "eager"}, "always Inductor"),
        ({"backward": True}, "no output requires a gradient"),
    ],
)
def test_bad_arguments(options, cause, inductor, odd):
    with pytest.raises((ValueError, TypeError), match=cause):
        inductor(head, *odd, **options)


def test_a_compiled_function_is_refused(inductor, odd):
    for compiled in (torch.compile(head), torch.compile(torch.nn.Linear(7, 9))):
        with pytest.raises(ValueError, match="compiled already"):
            inductor(compiled, *odd)


@pytest.mark.parametrize(
    "name",
    [
        "torch._inductor.fx_passes.pad_mm.should_pad",
        "torch._inductor.fx_passes.pad_mm.is_padded_faster",
        "torch._inductor.fx_passes.pad_mm.get_padded_length",
        "torch._inductor.compile_fx.joint_graph_passes",
        "torch._inductor.ir.Layout._pad_strides",
    ],
)
def test_a_moved_name_is_named_with_the_version(name, inductor, odd, monkeypatch):
    inductor(head, *odd)
    monkeypatch.delattr(name)
    with pytest.raises(TorchChangedError) as failure:
        inductor(head, *odd, config=FORCED)
    assert f"{name} does not exist in torch {torch.__version__}" in str(failure.value)


def test_padding_that_bypasses_the_watched_name_is_not_taken_for_none(inductor, odd, monkeypatch):
    inductor(head, *odd)
    monkeypatch.setattr(pad_mm.should_pad_mm, "__code__", (lambda match: True).__code__)
    with pytest.raises(TorchChangedError, match="padded without"):
        inductor(head, *odd)


def test_state_is_checked_and_changed_only_once(padmm_target, strided, inductor):
    norm = torch.nn.BatchNorm1d(9).to(padmm_target.device)

    def fn(a, b, *, scale):
        return norm(F.dropout(a.mul_(scale) @ b, 0.2)), a

    a, b = strided((5, 7)), strided((7, 9))
    expected = a * 2
    run = inductor(fn, a, b, kwargs={"scale": 2}, config=FORCED, backward=True)
    run.assert_matches_eager()
    assert torch.equal(a, expected)
    assert norm.num_batches_tracked == 1


def test_modes_of_the_first_call_hold_for_later_ones(padmm_target, inductor, odd):
    with torch.inference_mode(), torch.autocast(padmm_target.device.type, torch.bfloat16):
        run = inductor(head, *odd, config=FORCED)
    run.assert_matches_eager()
    assert run().dtype == torch.bfloat16
    assert len(run.matmuls) == 1


def test_random_ops_need_eagers_generator(inductor, odd):
    run = inductor(F.dropout, odd[0], config={"fallback_random": False})
    with pytest.raises(ValueError, match="fallback_random"):
        run.assert_matches_eager()
