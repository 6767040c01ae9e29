"""Runs neither see torch's state and caches nor leave anything in them."""

import contextlib

import pytest
import torch
from torch._dynamo.eval_frame import _debug_get_cache_entry_list as cache_entries
from torch._dynamo.testing import CompileCounter
from torch._inductor import config, ir
from torch._inductor.fx_passes import pad_mm

from pytest_padmm import CompileError
from pytest_padmm.plugin.checks.deferred import TestProgress
from pytest_padmm.plugin.fixtures.inductor import Inductor
from pytest_padmm.timing.lock import GpuLock


def state():
    matmul = torch.backends.cuda.matmul
    return {
        "inductor": config.get_config_copy(),
        "dynamo": torch._dynamo.config.get_config_copy(),
        "functorch": torch._functorch.config.get_config_copy(),
        "cache": (config.fx_graph_cache, torch._functorch.config.enable_autograd_cache),
        "sums": (matmul.fp32_precision, matmul.allow_bf16_reduced_precision_reduction),
        "defaults": (torch.get_default_device(), torch.get_default_dtype()),
        "seed": torch.get_rng_state().tolist(),
        "gpu seed": torch.cuda.is_available() and torch.cuda.get_rng_state().tolist(),
        "patches": (dict(vars(pad_mm)), ir.Layout._pad_strides, torch.randn),
        "sizes seen": dict(torch._dynamo.pgo.get_code_state()),
    }


def with_a_break(a, b):
    c = torch.nn.functional.dropout(a @ b)
    torch._dynamo.graph_break()
    return c @ b.t()


@pytest.mark.parametrize("fails", [False, True])
def test_torch_is_left_as_it_was(fails, padmm_target, strided, monkeypatch):
    inductor = Inductor(padmm_target, GpuLock(), TestProgress())
    a, b = strided((5, 7), values="exact"), strided((7, 9), values="exact")
    inductor(torch.mm, a, b)  # torch finishes setting itself up
    if fails:
        monkeypatch.setattr(pad_mm, "pad_mm", lambda *args, **kwargs: 1 / 0)
    before = state()
    with pytest.raises(CompileError, match="ZeroDivision") if fails else contextlib.nullcontext():
        inductor(with_a_break, a, b, config={"force_shape_pad": True}).assert_matches_eager()
    inductor.close()
    assert state() == before
    assert cache_entries(with_a_break.__code__) == []


def repeated(step, x, times):
    for _ in range(times):
        x = step(x).cos()
    return x


def test_a_frame_that_one_run_gave_up_on_is_compiled_by_the_next(strided, inductor):
    def broken(x):
        torch._dynamo.graph_break()  # inside a loop, so the loop's frame runs eagerly
        return x.sin()

    def whole(x):
        return x.sin()

    def outer(step, x):
        x = x + 1
        torch._dynamo.graph_break()
        return torch.compiler.disable(lambda: repeated(step, x, 2), recursive=False)()

    x = strided((5, 7))
    alone = inductor(outer, whole, x).code
    first = inductor(outer, broken, x)
    assert "cos" in str(alone)
    assert "cos" not in str(first.code)
    assert "cos" in str(inductor(outer, whole, x).code)
    graphs = len(first.graphs)
    first()
    assert len(first.graphs) == graphs


def test_the_graph_cache_is_on_again_after_a_run(strided, inductor):
    with config.patch(fx_graph_cache=True):
        inductor(torch.mm, strided((5, 7)), strided((7, 9)))
        assert config.fx_graph_cache


def test_a_users_own_compile_is_kept_and_not_used(padmm_target, strided):
    def fn(a, b):
        torch._dynamo.graph_break()
        return a @ b

    a, b = strided((5, 7)), strided((7, 9))
    own = torch.compile(fn, backend=(counter := CompileCounter()))
    own(a, b)
    inductor = Inductor(padmm_target, GpuLock(), TestProgress())
    assert len(inductor(fn, a, b).matmuls) == 1
    inductor.close()
    own(a, b)
    assert counter.frame_count == 1


def test_no_cache_hides_a_decision_or_carries_one_away(project, monkeypatch, tmp_path):
    for name in ("FX_GRAPH_CACHE", "AUTOGRAD_CACHE", "ENABLE_CACHING_MODULE"):
        monkeypatch.setenv(f"TORCHINDUCTOR_{name}", "1")
    project.write(
        test_a="""
        import torch
        from torch._inductor.utils import run_and_get_code

        def fn(a, b):
            return a @ b

        def test_it(strided, inductor):
            a, b = strided((5, 7)), strided((7, 9))
            for timings in [(2, 1), (1, 2), (2, 1)]:
                (matmul,) = inductor(fn, a, b, timings=timings).matmuls
                assert (matmul.reason, matmul.timings) == ("timed", timings)
                assert matmul.padded == (timings == (2, 1))
                with torch._inductor.config.patch(fallback_random=True, disable_padding_cpu=False):
                    _, (code,) = run_and_get_code(torch.compile(fn), a, b)
                assert "(8, 12)" not in code
        """
    )
    for _ in range(2):
        project.pytester.runpytest_subprocess("--padmm-target=cpu").assert_outcomes(passed=1)


def test_an_unrelated_run_imports_nothing_heavy(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.write(
        test_a="""
        import sys, pytest

        @pytest.fixture
        def gpu():
            return "the project's own"

        def test_it(gpu, request):
            assert request.node.name == "test_it"
            assert "pytest_padmm.plugin" in sys.modules
            assert not {"torch", "numpy", "msgspec", "filecheck", "psutil"} & set(sys.modules)
        """
    )
    project.pytester.runpytest_subprocess("-p", "padmm", "-p", "benchmark").assert_outcomes(
        passed=1
    )
