"""Small compiles that show whether a planted fault changes what Inductor does."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32

from pytest_padmm import strided_tensor, swizzle, unswizzle
from pytest_padmm._torch.ops import SCALED_MM_FUNCTION
from pytest_padmm.compile.targets import target
from pytest_padmm.plugin.checks.deferred import TestProgress
from pytest_padmm.plugin.fixtures.inductor import Inductor
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.timing.lock import GpuLock

SCALED_MM = SCALED_MM_FUNCTION.get()  # looked up here, where Dynamo does not trace it

FORCED = {"force_shape_pad": True}
OUTPUTS = {"pad_outputs": True}
SLOW_MEMORY = dataclasses.replace(GPUS["sm_90"], name="slow memory", memory_mhz=10)


def probe(fn, *sizes, dtype=float32, config=FORCED, timings=None, dynamic=(), then=None, **where):
    """A function that compiles `fn`, and returns its decisions, strides and values."""

    def observe():
        on = dataclasses.replace(target("sm_90"), **{"lowers": False, **where})
        operands = [strided_tensor(size, dtype=dtype, seed=i) for i, size in enumerate(sizes)]
        for dim in dynamic:
            torch._dynamo.mark_dynamic(operands[0], dim)
        inductor = Inductor(on, GpuLock(), TestProgress())
        try:
            run = inductor(fn, *operands, config=config, timings=timings)
            if then:
                then(run)
            outputs = run.output if isinstance(run.output, tuple) else [run.output]
            values = [(y.dtype, y.stride(), repr(y.tolist())) for y in outputs]
            code = on.lowers and [
                line
                for line in str(run.code).splitlines()
                if "tl." in line or " = tmp" in line or "acc" in line
            ]
            return run.matmuls, on.lowers and run.padded_buffers, code, values
        except Exception as error:
            return type(error)

    return observe


def timed(fn, *sizes, timings=(2, 1), config=None, **options):
    return probe(fn, *sizes, config=config or {}, timings=timings, **options)


def strides(*sizes, fn=torch.neg, config=OUTPUTS, **options):
    return probe(fn, *sizes, config=config, lowers=True, **options)


def tuned(fn, *sizes, most=None, persistent=False, dtype=float16, **options):
    config = {
        "max_autotune": True,
        "max_autotune_gemm_backends": "TRITON",
        "shape_padding": False,
        "test_configs.max_mm_configs": most,
        "triton.enable_persistent_tma_matmul": persistent,
    }
    return probe(fn, *sizes, dtype=dtype, config=config, lowers=True, **options)


def with_tf32(observe):
    def observe_with_tf32():
        torch.set_float32_matmul_precision("high")
        try:
            return observe()
        finally:
            torch.set_float32_matmul_precision("highest")

    return observe_with_tf32


def scaled(a, b, scale_a, scale_b, *bias):
    fp8 = torch.float8_e4m3fn
    scales = scale_a.float(), scale_b.float()
    return SCALED_MM(a.to(fp8), b.to(fp8).t(), *scales, *bias, out_dtype=float16)


def swizzled():
    matrices = (strided_tensor((17, 33), dtype=dtype, seed=0) for dtype in (float16, torch.int8))
    packed = [swizzle(matrix) for matrix in matrices]
    return [(each.tolist(), unswizzle(each, (17, 33)).tolist()) for each in packed]


def again_with_tf32(run):
    torch.set_float32_matmul_precision("high")
    run()
    torch.set_float32_matmul_precision("highest")


def large_k(threshold):
    return {"post_grad_fusion_options": {"pad_aten_mm_pass": {"k_threshold_to_pad": threshold}}}


def convolve_and_reuse(x, weight):
    y = x.softmax(1)
    return F.conv2d(y, weight).sum() + y.flip(0).sum(1).sum()


A, B = (21, 35), (35, 19)
MM, MM16, MMBF = (probe(torch.mm, A, B, dtype=dtype) for dtype in (float32, float16, bfloat16))
BMM = probe(torch.bmm, (2, *A), (2, *B))
ADDMM = probe(lambda c, a, b: torch.addmm(c, a, b, alpha=2, beta=3), (21, 19), A, B)
TIMED = timed(torch.mm, A, B)
FREE = timed(lambda a, b: (a @ b, (a + 1) @ b, a @ (b + 1)), A, B)
ROWS = strides((3, 5, 2047))
CONVOLUTION = strides(
    (2, 4, 35, 37),
    (4, 4, 1, 1),
    fn=convolve_and_reuse,
    config={"layout_optimization": False},
)
TEMPLATE = tuned(torch.mm, A, B)
PERSISTENT = tuned(torch.mm, (4096, 64), (64, 2048), most=1, persistent=True)
EPILOGUE = tuned(lambda c, a, b: torch.addmm(c, a, b, alpha=2, beta=3), (19,), A, B, most=1)
SCALED = tuned(scaled, (19, 64), (32, 64), (), (), (32,), most=1)
