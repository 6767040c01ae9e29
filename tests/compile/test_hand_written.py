"""Hand-written Triton kernels with no GPU."""

import pytest
import torch

from pytest_padmm.compile.targets import unmet_need

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def twice(x):
    return x + x


@triton.jit
def double(source, result, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(result + at, twice(tl.load(source + at, at < n)), at < n)


tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (128, 256)], key=["n"])(double)


def doubled(x, lost=0):
    result = torch.zeros_like(x)
    double[(triton.cdiv(x.numel(), 512),)](x, result, x.numel() - lost, BLOCK=512)
    return result + 1


def doubled_by_the_best(x):
    result = torch.zeros_like(x)
    tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, result, x.numel())
    return result + 1


@pytest.mark.padmm(targets=["sm_90"])
@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build")
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("fn", [doubled, doubled_by_the_best])
def test_code_and_ptx(fn, device, inductor):
    run = inductor(fn, torch.randn(1024, device=device))
    (kernel,) = [each for each in run.code.kernels if "def twice" in each.text]
    kernel.ptx.check_regex(r"\.target sm_90a?").check("st.global")
    assert run().shape == (1024,)


@triton.jit
def add_up(source, result, BLOCK: tl.constexpr):
    tl.store(result, tl.sum(tl.load(source + tl.arange(0, BLOCK))))


@pytest.mark.padmm(targets=["sm_90"])
def test_kernels_still_compile_after_the_interpreter_ran_a_library_function(strided, inductor):
    def total(x):
        add_up[(1,)](x, result := x.new_zeros(1), BLOCK=64)
        return result

    inductor(total, strided((64,), dtype=torch.float32)).assert_matches_eager()
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        assert inductor(torch.neg, strided((1024,))).code.ptx.loads


@pytest.mark.padmm(targets=["cpu", "sm_90"])
@pytest.mark.parametrize("fn", [doubled, doubled_by_the_best])
def test_values_under_the_interpreter(fn, strided, inductor):
    inductor(fn, strided((1001,))).assert_matches_eager(reference=lambda x: 2 * x + 1)


@pytest.mark.padmm(targets=["cpu", "sm_90"])
def test_a_kernel_that_drops_its_last_element_is_red(strided, inductor):
    run = inductor(lambda x: doubled(x, lost=1), strided((1001,)))
    with pytest.raises(AssertionError, match="1000"):
        run.assert_matches_eager(reference=lambda x: 2 * x + 1)


@torch.library.triton_op("padmm_tests::double", mutates_args=())
def double_op(x: torch.Tensor) -> torch.Tensor:
    result = torch.zeros_like(x)
    torch.library.wrap_triton(double)[(x.numel() // 512,)](x, result, x.numel(), BLOCK=512)
    return result + 1


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return doubled(x)

    @staticmethod
    def backward(ctx, gradient):
        return doubled_by_the_best(gradient) - 1


@pytest.mark.padmm(targets=["sm_90", "cuda"])
@pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build")
@pytest.mark.parametrize("between_graphs", [False, True])
@pytest.mark.parametrize("fn", [doubled, doubled_by_the_best, double_op, Doubled.apply])
def test_each_launch_costs_the_bytes_of_its_arguments(fn, between_graphs, padmm_target, inductor):
    trains = fn == Doubled.apply
    inner = torch.compiler.disable(lambda x: fn(x)) if between_graphs else fn
    x = torch.zeros(1 << 20, device="cuda" if padmm_target.is_real_gpu else "meta")
    cost = inductor(lambda x: inner(x.sin()), x.requires_grad_(trains), backward=trains).cost
    launches = [each for each in cost.kernels if each.kind == "opaque"]
    assert [each.phase for each in launches] == ["forward", "backward"][: 1 + trains]
    assert all("double" in each.op and each.bytes_moved == 2 * x.nbytes for each in launches)
    assert all("test_hand_written.py" in each.source for each in launches)
    assert any("double" in each and "bytes" in each for each in cost.caveats)
