"""Compile a generated Triton kernel to PTX for a GPU, with no GPU."""

import ast
import os
import runpy
import subprocess
import tempfile
from pathlib import Path

from .._torch import compiling, gpu_facts, private
from ..codecheck.ptx import Assembly
from ..rules.gpus import Gpu
from ..simulate import properties


def assemble(definition: str, gpu: Gpu | None) -> Assembly:
    """Compile the first launch config of a kernel, as the generated code defines it.

    A `gpu` of None means the real one. The source begins by asking for a driver, which is patched
    out. If torch asks by another name, this fails on a machine with no GPU.
    """
    source = _source(definition)
    # As Inductor does. Triton's own may be too old for PTX that another process has cached.
    gpu_facts.USE_TORCHS_PTXAS.get()()
    triton = gpu_facts.TRITON.get()
    patches = [compiling.SET_TRITON_DRIVER.replace(lambda: None)]
    with (
        private.together(*patches, *([properties.pretending(gpu)] if gpu else [])),
        compiling.GRAPH_CACHES["autotune_local_cache"].force(False),
        tempfile.TemporaryDirectory(prefix="padmm-") as folder,
    ):
        # A module of its own: Inductor's loader would share the kernel with real compiles.
        (path := Path(folder, "kernel.py")).write_text(source, encoding="utf-8")
        defined = runpy.run_path(str(path), {"os": os, "cache_dir": lambda: folder})
        kernel = next(each for each in defined.values() if hasattr(type(each), "precompile"))
        config, meta = kernel.configs[0], kernel.triton_meta
        tuned = {key: value for key, value in config.kwargs.items() if key in kernel.fn.arg_names}
        compiled = triton.compile(
            triton.compiler.ASTSource(
                kernel.fn, meta["signature"], meta["constants"] | tuned, meta["configs"][0]
            ),
            target=triton.runtime.driver.active.get_current_target(),
            options={
                "num_warps": config.num_warps,
                "num_stages": config.num_stages,
                "enable_fp_fusion": meta.get("enable_fp_fusion", True),
                "sanitize_overflow": False,
            },
        )
    ptx = compiled.asm["ptx"]
    return Assembly(ptx, lambda architecture: _ptxas_log(ptx, architecture))


def _source(definition: str) -> str:
    """Extract a kernel's source, which torch up to 2.15 quotes in `async_compile.triton(...)`."""
    match ast.parse(definition).body:
        case [ast.Assign(value=ast.Call(args=[_, ast.Constant(str(source)), *_]))]:
            return source
    return definition


def _ptxas_log(ptx: str, architecture: str) -> str:
    capability = int(architecture.removeprefix("sm_").rstrip("af"))
    ptxas = gpu_facts.PTXAS.get()(capability).path
    with tempfile.TemporaryDirectory(prefix="padmm-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [ptxas, "-v", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{ptxas} failed: {done.stderr.strip()}")
    return done.stderr
