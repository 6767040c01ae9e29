"""Find where a model loses time on a GPU, and what wins it back. It needs no GPU."""

import argparse
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .. import launch, source_lines
from ..errors import CannotTell, CompileError, ScriptError, TorchChangedError, UsageError
from ..rules.cluster import GPUS_PER_NODE, MOST_GPUS, Cluster
from ..rules.gpus import BY_NAME, GPUS, target_named
from . import arguments

if TYPE_CHECKING:
    from ..gate.schema.audits import Findings

_HF = "hf:"
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32"}
_MAX_TOKENS, _MAX_SHARDS = 1 << 24, 1024


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        metavar="SUBJECT",
        help="a script with its arguments after --, hf:ID_OR_FOLDER, "
        "a MODULE:FUNCTION that returns a model and its inputs, "
        "a torch.profiler trace (.json or .json.gz), or a table of shapes",
    )
    arguments.add_module_switch(parser)
    parser.add_argument("--backward", action="store_true", help="audit the backward pass too")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 in float32 matmuls")
    shards = functools.partial(_parse_count, _MAX_SHARDS)
    parser.add_argument(
        "--tp", type=shards, default=1, metavar="N", help="add the sizes on each of N GPUs"
    )
    parser.add_argument(
        "--target",
        type=target_named,
        choices=GPUS,
        metavar="GPU",
        help=f"estimate for this GPU, even beside a real one: {', '.join(BY_NAME)}",
    )
    parser.add_argument("--save", type=Path, metavar="PLAN", help="write the plan for `pinned`")
    arguments.add_reports(parser)
    group, gpus = (
        parser.add_argument_group("for a script"),
        functools.partial(_parse_count, MOST_GPUS),
    )
    group.add_argument("--gpus", type=gpus, metavar="N", help="run it as rank 0 of N")
    group.add_argument("--gpus-per-node", type=gpus, metavar="N", help=f"default: {GPUS_PER_NODE}")
    group, count = (
        parser.add_argument_group("for hf:"),
        functools.partial(_parse_count, _MAX_TOKENS),
    )
    group.add_argument("--tokens", type=count, metavar="N", help="in one step (default: 8192)")
    group.add_argument("--batch", type=count, metavar="N", help="how many sequences or images")
    group.add_argument(
        "--decode", action="store_true", help="audit a decode step after the prefill"
    )
    group.add_argument(
        "--dtype",
        type=lambda name: _DTYPES.get(name, name),
        choices=sorted(set(_DTYPES.values())),
        help="default: the config's",
    )


def run(args: argparse.Namespace) -> int:
    from ..audit.error_summary import summarize_error
    from ..production.plans import plan_file
    from ..report import audits

    try:
        with source_lines.hide_callers():
            findings = _audit(args)
    except (UsageError, TorchChangedError):
        raise
    except ScriptError as error:
        raise UsageError(str(error)) from None
    except CannotTell as error:
        raise UsageError(
            f"cannot audit {args.subject}: a simulated GPU cannot tell {error.what}"
        ) from None
    except Exception as error:
        is_expected = isinstance(error, (CompileError, ValueError))
        if not (is_expected or args.subject.startswith(_HF)):
            raise  # it is in the user's own code, so the traceback helps
        cause = summarize_error(error)
        if not is_expected:
            cause = f"{type(error).__name__}: {cause}"
        raise UsageError(f"cannot audit {args.subject}: {cause}") from None

    print(*audits.lines(findings), sep="\n")
    if args.save and findings.plan:
        plan_file.write(args.save, findings.plan)
    for path in args.report:
        audits.write(path, findings)
    untimed = findings.gpu and findings.matmuls and not any(p.interval for p in findings.matmuls)
    has_kernels = any(step.whole and step.time_us for step in findings.steps)
    is_empty = not (findings.matmuls or findings.others or has_kernels)
    return 1 if untimed or findings.unsettled or is_empty else 0


def _audit(args: argparse.Namespace) -> "Findings":
    from ..audit import trace_audit
    from ..audit.inputs import shapes_table, trace_file
    from ..cost.price.rates import rates_for

    path, is_hf = Path(args.subject), args.subject.startswith(_HF)
    is_file = not is_hf and (":" not in args.subject or path.is_file())
    for name in ("tokens", "batch", "decode", "dtype"):
        if getattr(args, name) and not is_hf:
            raise UsageError(f"--{name} needs hf:ID_OR_FOLDER, since others bring their own inputs")
    if args.is_module:
        return _audit_script(args)
    if is_file and path.is_dir():
        raise UsageError(f"{path} is a folder: for a transformers model, write hf:{path}")
    if is_file and path.suffix.lower() == ".py":
        return _audit_script(args)
    if args.gpus or args.gpus_per_node:
        raise UsageError("--gpus is for a script, which says how its model is shared out")
    if args.pytest_args:
        raise UsageError("only a script takes arguments after --")
    if is_file and args.backward:
        raise UsageError(
            "--backward needs a model: a table or a trace has its own gradients' shapes"
        )
    if args.backward and args.decode:
        raise UsageError("--decode is for inference, and --backward for training: give one")
    if is_file and trace_file.is_trace(path):
        if args.save:
            raise UsageError("a plan comes from timings, and a trace cannot be run again")
        trace = trace_file.read(path)
        gpu = GPUS[args.target] if args.target else trace.gpu or GPUS["sm_90"]
        return trace_audit.audit_trace(trace, args.subject, rates_for(gpu, _baselines()), args.tp)
    rows = shapes_table.read(path, _progress) if is_file else None

    import torch

    from ..audit.auditor import Auditor
    from ..audit.inputs.hf_steps import HfOptions

    auditor = Auditor(args.target, bool(args.save), args.tp, _progress, _baselines())
    if args.tf32:
        torch.set_float32_matmul_precision("high")
    if rows is not None:
        return auditor.audit_table(rows, args.subject)
    if is_hf:
        options = HfOptions(args.tokens, args.batch, args.dtype, args.backward, args.decode)
        return auditor.audit_config(args.subject.removeprefix(_HF), options)
    return auditor.audit_function(args.subject, args.backward)


def _audit_script(args: argparse.Namespace) -> "Findings":
    from ..audit.script_audit import audit_script

    for name in ("backward", "tf32", "save"):
        if getattr(args, name):
            raise UsageError(f"--{name} is not for a script, which runs as it is written")
    if args.tp > 1:
        raise UsageError("--tp is not for a script, which runs as it is written")
    cluster = Cluster(args.gpus or 1, args.gpus_per_node or GPUS_PER_NODE)
    return audit_script(
        args.subject,
        args.is_module,
        args.pytest_args,
        cluster,
        args.target,
        _baselines(),
        _progress,
    )


def _baselines() -> Path:
    """Return the folder in which the gate would look for a GPU's calibration."""
    try:
        return launch.baselines_folder()
    except UsageError:  # an audit also works where pytest does not start
        return Path("baselines")


def _parse_count(most: int, text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most:,}")
    return int(text)


def _progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
