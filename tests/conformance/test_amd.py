"""The swizzled kernel compiles for AMD's gfx942, which needs no GPU. It has not run there."""

import re
import runpy

import pytest
from conftest import ROOT

from pytest_padmm.rules.swizzle import lane

triton = pytest.importorskip("triton")
pytest.importorskip("triton.backends.amd.compiler")


def assembly(dtype, itemsize, is_scaled):
    from triton.backends.compiler import GPUTarget

    module = runpy.run_path(str(ROOT / "suites/swizzle_kernel.py"))
    kernel, config = module["matmul"], module["CONFIGS"][-1]
    types = {"a": f"*{dtype}", "b": f"*{dtype}", "out": "*bf16"}
    constants = {"A_LANE": 0, "B_LANE": lane(itemsize), "ROWWISE": int(is_scaled), **config.kwargs}
    constants |= {"bias": None, "scale_result": None}
    if is_scaled:
        types |= {"scale_a": "*fp32", "scale_b": "*fp32"}
    else:
        constants |= {"scale_a": None, "scale_b": None}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return triton.compile(source, GPUTarget("hip", "gfx942", 64), options).asm["amdgcn"]


@pytest.mark.parametrize(
    ("dtype", "itemsize", "operands"),
    [("bf16", 2, "bf16"), ("fp16", 2, "f16"), ("fp8e4b8", 1, "fp8_fp8")],
    ids=["bfloat16", "float16", "float8_e4m3fnuz"],
)
def test_it_uses_the_matrix_instructions_of_its_dtype(
    dtype, itemsize, operands, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    text = assembly(dtype, itemsize, is_scaled=itemsize == 1)
    assert "amdhsa--gfx942" in text or "amdhsa-unknown-gfx942" in text
    assert set(re.findall(r"^\s*v_mfma_f32_\d+x\d+x\d+_(\w+)", text, re.MULTILINE)) == {operands}
