"""Say which private names of torch have moved, and which targets work on this machine."""

import argparse
import contextlib

from ..rules.gpus import GPUS

TARGETS = ("cuda", "cpu", *GPUS)


def declare(parser: argparse.ArgumentParser) -> None:
    """Declare nothing: this command has no options."""


def run(args: argparse.Namespace) -> int:
    from .._torch import manifest

    moved = manifest.moved()
    print(f"private names of torch: {len(moved)} of {len(manifest.names())} have moved")
    for name in moved:
        print(f"  {name}")
    problems = []
    for name in TARGETS:
        problem = _problem(name)
        problems.append(problem)
        print(f"{name}: {problem or 'works'}", flush=True)
    return 1 if moved or all(problems) else 0


def _problem(name: str) -> str | None:
    """Compile and check a padded matmul on a target. Return what went wrong, if anything."""
    import torch

    from ..compile import gpu_timer
    from ..compile.targets import target, unmet_need
    from ..run.compiled import Recipe
    from ..run.run import Run
    from ..tensors.factories import strided_tensor
    from ..timing.lock import GpuLock
    from ..values.calls import Call

    if need := unmet_need(name):
        return f"does not work: {need}"
    opened, runs = target(name), contextlib.ExitStack()
    try:
        a = strided_tensor((5, 5), device=opened.device)
        recipe = Recipe(torch.mm, opened, GpuLock(), {"force_shape_pad": True})
        run = runs.enter_context(contextlib.closing(Run(recipe, Call(torch.mm, (a, a), {}, False))))
        assert run.matmuls[0].padded, "a forced matmul is not padded"
        run.assert_matches_eager()
        if opened.is_real_gpu:
            measured = gpu_timer.timer(opened.device).measure(run)
            for warning in filter(None, (measured.remark, measured.disturbance)):
                print(f"{name}: note: {warning}")
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return f"does not work: {type(error).__name__}: {first_line}"
    finally:
        runs.close()
    return None
