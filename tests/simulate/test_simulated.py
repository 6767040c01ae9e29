"""The `sm_*` targets, with or without a GPU in the machine."""

import functools
import gc
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils._triton import has_triton

from pytest_padmm import Code
from pytest_padmm.compile.targets import target, unmet_need
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.simulate import properties

pytestmark = [
    pytest.mark.padmm(targets=["cuda", "sm_90"]),
    pytest.mark.skipif(bool(unmet_need("sm_90")), reason="needs a CUDA build and triton"),
]
FORCED = {"force_shape_pad": True}
TEMPLATES = {
    "max_autotune": True,
    "max_autotune_gemm_backends": "TRITON",
    "test_configs.max_mm_configs": 2,
}


@pytest.fixture
def on_cpu(strided):
    return functools.partial(strided, device="cpu")


@pytest.fixture
def sm_90(inductor):
    return functools.partial(inductor, target=target("sm_90"))


@pytest.mark.parametrize("name", GPUS)
def test_each_gpu_gets_its_own_code(name, on_cpu, inductor):
    a, b = (on_cpu(size, dtype=torch.float16) for size in [(256, 1001), (1001, 256)])
    run = inductor(torch.mm, a, b, config=FORCED | TEMPLATES, target=target(name))

    template = run.code.kernels[-1]
    template.check(f"multi_processor_count={GPUS[name].sms}").check("K = 1008")
    template.ptx.check_regex(r"\.target sm_{}{}a?".format(*GPUS[name].capability))
    assert template.ptx.load_widths == template.ptx.store_widths == {16}
    assert sum(template.ptx.matrix_instructions.values()) > 0
    assert 16 <= template.ptx.registers <= 255
    assert run.code.ptx.loads[2] > 0  # the kernel that pads A
    run.assert_matches_eager()


def test_spills_are_seen(on_cpu, sm_90):
    kernel = sm_90(torch.neg, on_cpu((1 << 20,))).code.kernels[0]
    assert kernel.ptx.spill_bytes == 0
    run = sm_90(torch.mm, on_cpu((512, 512)), on_cpu((512, 512)), config=TEMPLATES)
    template = run.code.kernels[0].text
    for tile in ("BLOCK_M", "BLOCK_N"):
        template = template.replace(f"{tile} : tl.constexpr = 32", f"{tile} : tl.constexpr = 128")
    assemble = run.code._listing.source.assemble
    assert Code(template, assemble=assemble).ptx.spill_bytes > 0


def test_ptx_of_nothing_is_no_pass(on_cpu, sm_90):
    with pytest.raises(AssertionError, match="no Triton kernel"):
        _ = sm_90(torch.mm, on_cpu((8, 8)), on_cpu((8, 8))).code.ptx
    with pytest.raises(ValueError, match="PTX needs a GPU"):
        _ = Code("x = 1").ptx


def test_nothing_is_computed_until_asked(on_cpu, sm_90):
    a, b = on_cpu((5, 7)), on_cpu((7, 9))
    before = a.clone()
    run = sm_90(lambda a, b: a.mul_(2) @ b, a, b, config=FORCED)
    run.code.call.check("empty_strided_cuda((8, 12)")
    assert torch.equal(a, before)
    torch.testing.assert_close(run.output, 2 * before @ b)
    assert torch.equal(a, 2 * before)


def test_a_branch_after_a_graph_break_sees_real_values(on_cpu, sm_90):
    def fn(a, b):
        return a.t() @ a if torch.equal(a @ b, a) else b

    run = sm_90(fn, on_cpu((5, 7), values="exact"), torch.eye(7), config=FORCED)
    assert [matmul.shape for matmul in run.matmuls] == [(5, 7, 7), (7, 5, 7)]


def test_strides_come_from_the_lowered_graph_at_any_size(on_cpu, sm_90):
    config = {"pad_outputs": True, "pad_dynamic_shapes": True}
    run = sm_90(torch.neg, on_cpu((3, 2047), dynamic=[1]), config=config)
    x = on_cpu((3, 70))
    assert (run.output.stride(), run(x).stride()) == ((2048, 1), (96, 1))
    assert torch.equal(run(x), -x)


def test_constants_and_sizes_that_depend_on_values(on_cpu, sm_90):
    def fn(a, b):
        return (a[a[:, 0] > 0] @ b) * torch.tensor([1.0, 2.0, 3.0] * 3) + torch.ones(9)

    sm_90(fn, on_cpu((15, 7)), on_cpu((7, 9)), config=FORCED, fullgraph=True).assert_matches_eager()


def test_what_cannot_be_told_is_skipped_and_still_gated(project):
    project.write(
        test_a="""
        import torch

        def test_values(inductor):
            inductor(torch.neg, torch.ones(3, device="meta")).assert_matches_eager()

        def test_strides(strided, inductor, padding_baseline):
            run = inductor(torch.neg, strided((3, 2047)), config={"pad_outputs": True})
            padding_baseline.check(run)
            run.assert_matches_eager()

        def test_winner(strided, inductor):
            run = inductor(torch.mm, strided((64, 64)), strided((64, 64)), mode="max-autotune")
            run.code.check("tl.dot(")
        """
    )
    result = project.run("--padmm", "--padmm-update", target="sm_90")
    result.assert_outcomes(skipped=3)
    result.stdout.fnmatch_lines_random(
        [
            "1 skipped: sm_90 cannot tell values, which meta tensors do not have",
            "1 skipped: sm_90 cannot tell values that pass through padded strides",
            "1 skipped: sm_90 cannot tell whether ATen or a template wins autotuning",
            "updated*baselines/sm_90/*/test_a.json",
        ]
    )


def test_no_cached_function_keeps_a_fact_about_the_gpu(request, on_cpu, inductor, monkeypatch):
    """Each read of a fact looks up the stack for cached functions that would hold on to it."""
    if len(request.session.items) > 1:  # a cache that another test has filled reads no fact
        alone = f"{__file__}::{request.node.originalname}"
        subprocess.run([sys.executable, "-m", "pytest", "-q", alone], check=True)
        return

    callers, real = set(), properties._properties

    def note():
        frame = sys._getframe()
        while frame := frame.f_back:
            callers.add(frame.f_code)

    class Watched:
        def __init__(self, facts):
            self.facts = facts

        def __getattr__(self, name):
            note()
            return getattr(self.facts, name)

    real_driver = properties._driver
    monkeypatch.setattr(properties, "_properties", lambda gpu: Watched(real(gpu)))
    monkeypatch.setattr(properties, "_driver", lambda gpu: Watched(real_driver(gpu)))
    a, b = (on_cpu(size, requires_grad=True) for size in [(65, 1023), (1023, 67)])
    before = torch.cuda.is_available(), has_triton()
    run = inductor(
        lambda a, b: F.layer_norm(a @ b, (67,)).sum(),
        *(a, b),
        config=TEMPLATES,
        timings=(2, 1),
        backward=True,
        target=target("sm_80"),
    )
    assert run.code.kernels[0].ptx.registers

    cached = [each for each in gc.get_objects() if type(each) is type(functools.cache(print))]
    holding = [each for each in cached if getattr(each.__wrapped__, "__code__", 0) in callers]
    assert holding
    kept = [each for each in holding if each not in properties.fact_caches()]
    # These register patterns, warn once, word a repro script, or have the GPU in their key.
    harmless = re.compile("_init$|^_warn|_comment$|^platform$")
    kept = [each for each in kept if not harmless.search(each.__name__)]
    assert [f"{f.__module__}.{f.__qualname__}" for f in kept if f.cache_info().currsize] == []
    assert (torch.cuda.is_available(), has_triton()) == before


def test_a_real_gpu_is_itself_before_and_after(gpu, strided, on_cpu, inductor):
    def real():
        run = inductor(torch.mm, strided((65, 63)), strided((63, 67)), config=FORCED | TEMPLATES)
        run.assert_matches_eager()
        run.code.ptx.check_regex(r"\.target sm_{}{}a?".format(*torch.cuda.get_device_capability()))
        return run.code.kernels[0]

    sms = f"multi_processor_count={torch.cuda.get_device_properties(gpu).multi_processor_count}"
    real().check(sms)
    for name in GPUS:
        operands = on_cpu((65, 63)), on_cpu((63, 67))
        run = inductor(torch.mm, *operands, config=FORCED | TEMPLATES, target=target(name))
        run.code.check(f"multi_processor_count={GPUS[name].sms}")
    real().check(sms)
