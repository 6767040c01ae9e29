"""Measure plans, `align` and the audit on a GPU, beside the default, `max-autotune` and the twin.

Usage: python benchmarks/audit.py PART [NAME]... [--share I N] [--no-autotune] [--keep FOLDER]

  matmuls   audit each matmul, and time its plan where it feeds a log-softmax
  aligned   time each step of odd_models.py after `align`
  audits    audit each of its first six models from empty caches, and time the audit

A twin has the odd sizes rounded up to 64. Processes take turns at the GPU if `PADMM_LOCK_DIR` is
set, and `--share I N` has one do every Nth case. `--keep` stores each audit's findings.
"""

import argparse
import contextlib
import fcntl
import functools
import json
import sys
import tempfile
import time
import traceback
import types
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import odd_models
import torch
from torch._inductor.utils import fresh_cache

import pytest_padmm
from pytest_padmm.audit import table_audit
from pytest_padmm.audit.auditor import Auditor
from pytest_padmm.audit.rows import undecided_row
from pytest_padmm.compile import benchmarking, gpu_timer
from pytest_padmm.compile.gpu_rates import rates_on
from pytest_padmm.compile.targets import target
from pytest_padmm.production.plans import plan_file
from pytest_padmm.report import audits
from pytest_padmm.rules.operands import dtype_name
from pytest_padmm.rules.signature import Signature
from pytest_padmm.timing.lock import GpuLock, Use, lock_file
from pytest_padmm.timing.methods import Method
from suites.workloads import MODEL_MATMULS

DEVICE = "cuda"
AUTOTUNE = "max-autotune-no-cudagraphs"
MATMULS = {
    p.name: Signature((p.m, p.k, p.n), dtype_name(p.dtype), ("contiguous", p.b_layout))
    for p in MODEL_MATMULS
} | {
    name: Signature(shape, "bfloat16", ("contiguous", "transposed"))
    for name, shape in {"decode": (8, 4096, 32001), "xlm_r_head": (1024, 768, 250002)}.items()
}
MOST_SLOWER, MOST_BEHIND, MOST_BEHIND_TWIN = 1.02, 1.03, 1.12
COMPILES, SECONDS_FOR_A_MATMUL = 3, 5


def compile_copy(fn, **options):
    """Compile a copy of the code object, so that Dynamo takes no other variant for it."""
    own = types.FunctionType(fn.__code__.replace(), fn.__globals__, closure=fn.__closure__)
    return torch.compile(own, dynamic=False, **options)


def warm_up(timer, fn, *args):
    """Make the first call, which compiles and tunes, without making other processes wait."""
    with timer.lock.holding(Use.NONE), timer.warming():
        fn(*args)
    return functools.partial(fn, *args)


def times(timer, reference, others):
    """Time each call in us, interleaved with the reference and scaled to its first time."""
    found = {}
    for name, call in others.items():
        for _ in range(3):
            if not (ratio := timer.compare(reference, call, Method("kernel"), 1)).disturbance:
                break
        else:
            print(f"  {name} was disturbed: {ratio.disturbance}")
        found[name] = found.setdefault("ours", ratio.reference.median_us) * ratio.ratio
        found.setdefault("kernels", {"ours": ratio.reference.kernels_us})
        found["kernels"][name] = ratio.candidate.kernels_us
    return found


def line(found):
    return ", ".join(f"{name} {us:.1f}" for name, us in found.items() if name != "kernels")


def operands(shape, signature):
    (m, k, n), dtype = shape, getattr(torch, signature.dtype)
    return [
        pytest_padmm.strided_tensor(size, layout=layout, dtype=dtype, device=DEVICE)
        for size, layout in zip([(m, k), (k, n)], signature.layouts, strict=True)
    ]


def head(a, b):
    return (a @ b).log_softmax(-1)


def matmul(name, timer, options):
    signature = MATMULS[name]
    row = undecided_row(signature, name, 1)
    findings = table_audit.audit_rows(
        [row], target(DEVICE), rates_on(target(DEVICE), None), timer, lambda text: None
    )
    audits.write(options.keep / f"{name}.json", findings)
    plan_file.write(plan := options.keep / f"{name}.plan", findings.plan)
    odd = operands(signature.shape, signature)
    twin = operands([n + -n % 64 if n % 8 else n for n in signature.shape], signature)
    peers = {"default": warm_up(timer, compile_copy(head), *odd)}
    peers["twin"] = warm_up(timer, compile_copy(head), *twin)
    if options.autotune:
        peers["max-autotune"] = warm_up(timer, compile_copy(head, mode=AUTOTUNE), *odd)
    ours = warm_up(timer, compile_copy(head, backend=pytest_padmm.pinned(plan)), *odd)
    found = times(timer, ours, peers)
    limits = {peer: MOST_BEHIND for peer in peers if peer != "twin"}
    if [n % 8 > 0 for n in signature.shape] == [False, False, True]:
        limits["twin"] = MOST_BEHIND_TWIN
    (audited,) = findings.matmuls
    form = audited.best.form if audited.best else "as it is"
    print(f"{signature}: {form}, audited in {audited.seconds} s; {line(found)}")
    return found, [peer for peer, most in limits.items() if found["ours"] > most * found[peer]]


def step(timer, odd, twin=False, align=None, eager=False):
    """Return a warm step. `align` holds the keywords for `pytest_padmm.align`."""
    model, inputs = odd.build(DEVICE, twin)
    if align is not None:
        assert pytest_padmm.align(model, **align).changed

    def forward():
        return model(**inputs)

    fn = forward if eager else compile_copy(forward)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def call():
        if not odd.training:
            with torch.no_grad():
                return fn()
        model.zero_grad()
        odd.loss(fn(), inputs).backward()
        if odd.optimizer:
            optimizer.step()

    return warm_up(timer, call)


def aligned(name, timer, options):
    odd = (odd_models.MODELS | odd_models.OTHERS)[name]
    make = functools.partial(step, timer, odd)
    ours, peers = make(align={}), {"twin": make(twin=True), "default": make()}
    if not odd.training:
        peers["contiguous=False"] = make(align={"contiguous": False})
    found = {
        "kernel": times(timer, ours, peers),
        "eager": times(timer, make(align={}, eager=True), {"default": make(eager=True)}),
    }
    print(f"{name}: " + "; ".join(f"{how}: {line(each)}" for how, each in found.items()))
    limits = [("kernel", "default", MOST_SLOWER), ("eager", "default", MOST_SLOWER)]
    if odd.size > odd_models.LEAST_VOCABULARY and (odd.training or "decode" in name):
        limits.append(("kernel", "twin", MOST_BEHIND))
    return found, [
        f"{how} time against the {peer}"
        for how, peer, most in limits
        if found[how]["ours"] > most * found[how][peer]
    ]


@contextlib.contextmanager
def own_clock():
    """Yield a clock that stands still while this process waits for its turn at the GPU."""
    waited = 0.0

    def flock(*args, real=fcntl.flock):
        nonlocal waited
        started = time.perf_counter()
        real(*args)
        waited += time.perf_counter() - started

    with mock.patch("fcntl.flock", flock):
        yield lambda: time.perf_counter() - waited


def audit(name, timer, options):
    with own_clock() as now:
        stages = []
        auditor = Auditor(None, True, 1, lambda text: stages.append((text, now())))
        function = f"{odd_models.__file__}:{name}"
        findings = auditor.audit_function(function, odd_models.MODELS[name].training)
        ends = [*(at for _, at in stages[1:]), now()]
    audits.write(options.keep / f"{name}.json", findings)
    seconds = {text: round(end - at, 1) for (text, at), end in zip(stages, ends, strict=True)}
    total, compile_s = ends[-1] - stages[0][1], ends[0] - stages[0][1]
    count = len(findings.matmuls) + findings.others
    limit = COMPILES * compile_s + SECONDS_FOR_A_MATMUL * count
    print(
        f"{name}: audited in {total:.0f} s of {limit:.0f}; one compile takes {compile_s:.0f} s, "
        f"and {len(findings.matmuls)} of its {count} matmuls are misaligned"
    )
    return seconds, ["time"] if total > limit else []


PARTS = {
    "matmuls": (matmul, MATMULS),
    "aligned": (aligned, odd_models.MODELS | odd_models.OTHERS),
    "audits": (audit, odd_models.MODELS),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--share", type=int, nargs=2, default=(0, 1), metavar=("I", "N"))
    parser.add_argument("--no-autotune", dest="autotune", action="store_false")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    work, cases = PARTS[options.part]
    every = list(cases)
    if unknown := set(options.names) - set(every):
        parser.error(f"{', '.join(unknown)}: not among {', '.join(every)}")
    names = (options.names or every)[options.share[0] :: options.share[1]]

    torch.set_float32_matmul_precision("high")
    torch._dynamo.config.recompile_limit = 64
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    square = torch.ones(64, 64, dtype=torch.float16, device=DEVICE)
    gpu_timer.timer(DEVICE).measure(lambda: square @ square)  # nobody waits for the first use
    timer, misses = gpu_timer.timer(DEVICE, GpuLock(lock_file(torch.device(DEVICE)))), 0
    for name in names:
        torch.compiler.reset()
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            case = argparse.Namespace(autotune=options.autotune, keep=options.keep or Path(scratch))
            if work is audit:
                stack.enter_context(fresh_cache())
            else:
                stack.enter_context(benchmarking.sharing(timer.lock))
            try:
                details, missed = work(name, timer, case)
            except Exception:
                details, missed = traceback.format_exc(), ["it failed"]
                print(details)
            (case.keep / f"{name}.{options.part}").write_text(json.dumps(details))
        torch.cuda.empty_cache()
        misses += len(missed)
        print(*(f"  {name} MISSED: {each}\n" for each in missed), sep="", end="", flush=True)
    return int(bool(misses or not names))


if __name__ == "__main__":
    sys.exit(main())
