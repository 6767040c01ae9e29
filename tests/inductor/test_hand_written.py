"""Hand-written Triton kernels with no GPU."""

import pytest
import torch

from pytest_padmm.inductor.targets import unmet_need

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


@pytest.mark.padmm(targets=["cpu", "sm_90"])
@pytest.mark.parametrize("fn", [doubled, doubled_by_the_best])
def test_values_under_the_interpreter(fn, strided, inductor):
    inductor(fn, strided((1001,))).assert_matches_eager(reference=lambda x: 2 * x + 1)


@pytest.mark.padmm(targets=["cpu", "sm_90"])
def test_a_kernel_that_drops_its_last_element_is_red(strided, inductor):
    run = inductor(lambda x: doubled(x, lost=1), strided((1001,)))
    with pytest.raises(AssertionError, match="1000"):
        run.assert_matches_eager(reference=lambda x: 2 * x + 1)
