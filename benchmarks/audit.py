"""Audit in one process, then measure the plan against default `torch.compile` in another.

Usage: python benchmarks/audit.py [shapes | recommender | bert | gpt2 | longformer | FILE.csv]...
"""

import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import audited_models
import torch
import torch.nn.functional as F

import pytest_padmm
from pytest_padmm.audit import shapes_table
from pytest_padmm.gate.schema import plans
from pytest_padmm.harness import gpu_timer
from pytest_padmm.inductor import benchmarking
from pytest_padmm.rules.operands import dtype_name
from pytest_padmm.timing.lock import GpuLock, lock_file
from suites.workloads import MODEL_MATMULS

MODELS = ("recommender", "bert", "gpt2", "longformer")


def audited(folder, *arguments):
    """The plan's file."""
    plan, report, start = folder / "plan.json", folder / "audit.json", time.perf_counter()
    command = [sys.executable, "-m", "pytest_padmm", "audit", *arguments, "--tf32"]
    subprocess.run([*command, f"--save={plan}", f"--report={report}"], check=True)
    found = json.loads(report.read_text())
    seconds = [matmul["seconds"] for matmul in found["products"]]
    print(
        f"audit: {time.perf_counter() - start:.0f} s for {len(seconds)} misaligned matmuls and "
        f"{found['others']} others; each misaligned one: {seconds}"
    )
    return plan


def compiled(fn, *args, **options):
    return functools.partial(torch.compile(fn, dynamic=False, **options), *args)


def by_hand(padding, transposed):
    """The peer: the padding written into the function."""
    m, k, n = padding

    def matmul(a, b):
        rows, columns = a.shape[0], b.shape[1]
        a = F.pad(a, (0, k, 0, m)) if m or k else a
        if k or n:
            b = F.pad(b.t(), (0, k, 0, n)).t() if transposed else F.pad(b, (0, n, 0, k))
        return (a @ b)[:rows, :columns]

    return matmul


def consumed(matmul):
    return lambda a, b: matmul(a, b).amax(1)


def one_matmul(signature, plan_file, timer):
    """The speedups of the plan and of the best padding by hand."""
    torch.compiler.reset()
    plan, choice = pytest_padmm.pinned(plan_file), plans.read(plan_file).choices.get(signature)
    (m, k, n), dtype = signature.shape, getattr(torch, signature.dtype)
    a, b = (
        pytest_padmm.strided_tensor(size, layout=layout, dtype=dtype, device="cuda")
        for size, layout in zip([(m, k), (k, n)], signature.layouts, strict=True)
    )
    step, transposed = 16 // dtype.itemsize, signature.layouts[1] == "transposed"
    paddings = {
        padding
        for wide in (step, 8 * step)
        for padding in itertools.product(*({0, -d % wide if d % step else 0} for d in (m, k, n)))
    }
    default = compiled(consumed(torch.mm), a, b)
    pinned = compiled(consumed(torch.mm), a, b, backend=plan)
    unaided = {"options": {"shape_padding": False}}
    peers = [compiled(consumed(by_hand(p, transposed)), a, b, **unaided) for p in paddings]
    ratio = timer.compare(default, pinned, threshold=1)
    best = max(1, *(1 / timer.compare(default, peer).ratio for peer in peers))
    assert default().stride() == pinned().stride()

    returned = compiled(torch.mm, a, b, backend=plan)
    assert returned().is_contiguous()
    *_, last_kernel = timer.measure(returned).kernels_us.values()
    copy = last_kernel if choice and choice.padding[2] else 0
    print(
        f"{signature}: {ratio}; by hand {best:.3f}x as fast; if returned, a copy of {copy:.0f} us"
    )
    return 1 / ratio.ratio, best


def matmuls(table, folder, timer):
    plan = audited(folder, str(table))
    rows = shapes_table.read(table, print)
    with benchmarking.sharing(timer.lock):
        won, best = zip(*(one_matmul(row.signature, plan, timer) for row in rows), strict=True)
    ours, theirs = map(statistics.geometric_mean, (won, best))
    print(
        f"geometric means: pinned {ours:.3f}x, best by hand {theirs:.3f}x, so "
        f"{(ours - 1) / max(theirs - 1, 1e-9):.0%} of the gain; the worst is {min(won):.3f}x"
    )


def model(name, folder, timer):
    plan = audited(folder, f"{audited_models.__file__}:{name}", "--backward")
    with benchmarking.sharing(timer.lock):
        steps(name, plan, timer)


def steps(name, plan, timer):
    module, batch = getattr(audited_models, name)()

    def step(**options):
        loss = compiled(module, batch, **options)
        return lambda: (module.zero_grad(), loss().backward())

    default, pinned = step(), step(backend=pytest_padmm.pinned(plan))
    print(f"{name}, default -> pinned: {timer.compare(default, pinned, threshold=1)}")
    if name == "recommender":
        forced = step(options={"force_shape_pad": True})
        print(f"{name}, forced -> pinned: {timer.compare(forced, pinned, threshold=1)}")


def main():
    warnings.simplefilter("ignore", pytest_padmm.PlanWarning)  # one plan serves every matmul
    torch.set_float32_matmul_precision("high")
    torch._dynamo.config.recompile_limit = 64
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    lock = GpuLock(lock_file(torch.device("cuda")))
    timer = gpu_timer.timer("cuda", lock)
    for part in sys.argv[1:] or ("shapes", *MODELS):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if part == "shapes":
                lines = (
                    f"{p.name},{p.m},{p.k},{p.n},{dtype_name(p.dtype)},{p.b_layout}"
                    for p in MODEL_MATMULS
                )
                (part := folder / "shapes_table.csv").write_text(
                    "\n".join(["name,m,k,n,dtype,b_layout", *lines])
                )
            if part in MODELS:
                model(part, folder, timer)
            else:
                matmuls(Path(part), folder, timer)


if __name__ == "__main__":
    main()
