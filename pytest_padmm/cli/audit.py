"""Find the matmuls that Inductor pads badly, and save a plan that mends them."""

import argparse
import contextlib
import dataclasses
import sys
from pathlib import Path

from ..errors import CompileError, UsageError
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        metavar="MODULE:FUNCTION|FILE",
        help="a function that returns a model and its inputs, or a table of shapes",
    )
    parser.add_argument("--backward", action="store_true", help="audit the backward pass too")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 in float32 matmuls")
    parser.add_argument("--save", type=Path, metavar="PLAN", help="write the plan for `pinned`")
    arguments.add_reports(parser)


def run(args: argparse.Namespace) -> int:
    from ..audit import shapes_table

    is_table = ":" not in args.subject or Path(args.subject).is_file()
    if is_table and args.backward:
        raise UsageError("--backward needs a model: list the gradients' shapes in the table")
    rows = shapes_table.read(Path(args.subject), _progress) if is_table else None

    import torch

    from ..audit import auditing, models
    from ..gate.schema import plans
    from ..harness import gpu_timer
    from ..inductor import benchmarking
    from ..inductor.targets import target, unmet_need
    from ..report import audits
    from ..timing.lock import GpuLock, lock_file

    if need := unmet_need("cuda"):
        if args.save:
            raise UsageError(f"a plan comes from timings, and {need}")
        where, lock, timer = dataclasses.replace(target("cpu"), lowers=False), GpuLock(), None
    else:
        lock = GpuLock(lock_file((where := target("cuda")).device))
        timer = gpu_timer.timer(where.device, lock)
    if args.tf32:
        torch.set_float32_matmul_precision("high")
    try:
        with benchmarking.sharing(lock):
            if rows is not None:
                findings = auditing.of_shapes(rows, where, timer, _progress)
            else:
                _progress(f"compiling {args.subject}")
                compiled = models.compiled(args.subject, args.backward, where, lock)
                with contextlib.closing(compiled):
                    findings = auditing.of_run(compiled, timer, _progress)
    except (CompileError, ValueError) as error:
        raise UsageError(f"cannot audit {args.subject}: {error}") from None

    print(*audits.lines(findings), sep="\n")
    if args.save and findings.plan:
        plans.write(args.save, findings.plan)
    for path in args.report:
        audits.write(path, findings)
    untimed = findings.gpu and findings.matmuls and not any(p.interval for p in findings.matmuls)
    return 1 if untimed or findings.unsettled or not (findings.matmuls or findings.others) else 0


def _progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
