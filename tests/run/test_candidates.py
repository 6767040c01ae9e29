"""Candidates: what is recorded and gated, and that a wrong one is named."""

import os
import subprocess
import sys

import pytest
import torch
from conftest import TESTS

from pytest_padmm import assert_every_config, strided_tensor
from pytest_padmm._torch import private
from pytest_padmm.tensors.guards import guard_of
from pytest_padmm.values import edge_arguments

ON_A_GPU = pytest.mark.padmm(targets=["cuda", "sm_90"])
TUNED = {"max_autotune": True, "shape_padding": False, "test_configs.max_mm_configs": 2}
TRITON = {**TUNED, "max_autotune_gemm_backends": "TRITON"}


@ON_A_GPU
def test_each_matmul_has_its_own_candidates(strided, inductor):
    def fn(a, b, c, bias):
        return torch.addmm(bias, a, b).relu(), a @ c + bias[:16]

    sizes = [(40, 24), (24, 48), (24, 16), (48,)]
    args = [strided(size, dtype=torch.float16, requires_grad=True) for size in sizes]
    run = inductor(fn, *args, config=TRITON, backward=True, candidate=1)

    assert len(run.matmuls) == 6
    for matmul in run.matmuls:
        assert (matmul.backend, matmul.winner) == ("template", matmul.candidates[1])
        assert matmul.winner.tile[1] == 1 << (matmul.shape[1] - 1).bit_length()


@ON_A_GPU
def test_only_a_real_gpu_knows_the_winner(padmm_target, strided, inductor):
    a = strided((40, 40), dtype=torch.float16)
    (plain,), (tuned,) = (inductor(torch.mm, a, a, config=c).matmuls for c in ({}, TUNED))

    assert (plain.backend, str(plain.winner)) == ("aten", "aten mm")
    assert [each.backend for each in tuned.candidates] == ["aten", "template", "template"]
    assert (tuned.winner in tuned.candidates) == padmm_target.is_real_gpu


@pytest.mark.padmm(targets=["sm_90"])
def test_a_changed_candidate_set_fails_the_gate(padmm_target, project, monkeypatch):
    project.write(
        test_a=f"""
        import os, torch

        def test_it(strided, inductor, padding_baseline):
            a = strided((40, 40), dtype=torch.float16)
            config = {TUNED} | {{"test_configs.max_mm_configs": int(os.environ["MOST"])}}
            run = inductor(torch.mm, a, a, config=config)
            padding_baseline.check(run)
        """
    )
    monkeypatch.setenv("MOST", "2")
    project.run("--padmm", "--padmm-update", target="sm_90").assert_outcomes(passed=1)
    project.run("--padmm", target="sm_90").assert_outcomes(passed=1)
    monkeypatch.setenv("MOST", "1")
    project.run("--padmm", target="sm_90").stdout.fnmatch_lines(
        [
            "candidates changed: mm 40x40x40 float16 (test_a.py:*, forward)",
            "  gone: template mm: tile 32x64x32, 2 stages, 4 warps, float32 sums, grid 4x1x1",
            "*1 failed*",
        ]
    )


def test_arguments_are_guarded_and_cut_where_the_reference_allows():
    weight = torch.ones(32, 8)
    a, b = torch.randn(64, 48), torch.randn(32, 48).t()
    given, cut = edge_arguments.variants(lambda a, b: a @ b @ weight, (a, b), odd=True)

    assert [(t.shape, t.stride()) for t in cut] == [((61, 45), (45, 1)), ((45, 32), (1, 45))]
    assert torch.equal(given[1], b)
    assert torch.equal(cut[0], a[:61, :45])
    assert all(map(guard_of, [*given, *cut]))


def test_a_function_with_no_config_does_not_pass():
    pytest.importorskip("triton")
    with pytest.raises(AssertionError, match="no candidate was checked"):
        assert_every_config(torch.neg, torch.neg, strided_tensor((3,)))


@pytest.mark.parametrize(
    ("flaw", "config", "cause"),
    [
        (1, "BLOCK: 64", "output is wrong"),
        (2, "BLOCK: 64", "write outside"),
        (3, "BLOCK: 64", "unexpected NaN"),
    ],
)
def test_a_users_wrong_config_is_named(flaw, config, cause, gpu, strided):
    from flawed_kernel import negated

    x = strided((256,))
    assert assert_every_config(lambda x: negated(x, 0), torch.neg, x) == 6
    with pytest.raises(
        AssertionError, match=f"(?s)of 6 trials.*negate with {config}.*{cause}"
    ) as info:
        assert_every_config(lambda x: negated(x, flaw), torch.neg, x)
    assert "BLOCK: 32" not in str(info.value)
    assert "BLOCK: 128" not in str(info.value)


def test_only_the_wrong_kernel_of_two_is_named(request):
    """Triton's interpreter runs these small kernels on the CPU."""
    pytest.importorskip("triton")
    script = """
import torch, triton
from flawed_kernel import negate, negated
from pytest_padmm import assert_every_config

second = triton.autotune([negate.configs[1], negate.configs[0]], key=[])(negate.fn)
assert_every_config(lambda x: negated(negated(x, 0), 1, second), torch.clone, torch.randn(99))
"""
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    options = {"cwd": TESTS, "env": environment, "capture_output": True, "text": True}
    failure = subprocess.run([sys.executable, "-c", script], **options).stderr
    assert "1 of 5 trials are wrong\nnegate with BLOCK: 64" in failure


def test_an_error_before_any_kernel_is_not_hidden():
    pytest.importorskip("triton")
    with pytest.raises(ZeroDivisionError):
        assert_every_config(lambda x: 1 / 0, torch.neg, strided_tensor((3,)))


def test_a_wrong_candidate_that_does_not_win_is_named(gpu, strided, inductor):
    def too_even(real, *args, **options):
        return real(*args, **options | {"EVEN_K": options["EVEN_K"] or options["BLOCK_K"] == 64})

    a, b = strided((40, 64), dtype=torch.float16), strided((64, 24), dtype=torch.float16)
    with private.Private("torch._inductor.select_algorithm:TritonTemplate.generate").wrap(too_even):
        run = inductor(torch.mm, a, b, config=TRITON, candidate=0)
        run.assert_matches_eager()
        with pytest.raises(AssertionError, match=r"1 of 4 trials.*\ncandidate 1 of mm 37x61x21"):
            run.assert_every_candidate()


def test_a_device_fault_is_blamed_on_its_test(gpu, pytester):
    pytester.makepyfile(
        test_a="""
        import torch

        def test_before(gpu): pass
        def test_guilty(strided): strided((4,))[torch.full((1,), 9, device="cuda")]
        def test_after(strided): strided((4,)).sum().item()
        """
    )
    result = pytester.runpytest_subprocess("--padmm", "--padmm-target=cuda")
    result.assert_outcomes(passed=1, failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["this test caused a device fault: *", "1 skipped: a device fault in *test_guilty*"]
    )
