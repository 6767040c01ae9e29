"""Write a test of a script or a model, and GitHub workflows for it. It overwrites nothing."""

import argparse
import os
import shlex
from pathlib import Path

from ..errors import UsageError
from ..starter import repository, script
from . import arguments

_HF = "hf:"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="?",
        default="",
        metavar="SUBJECT",
        help="a script with its arguments after --, or hf:ID_OR_FOLDER; default: a small model",
    )
    arguments.add_module_switch(parser)
    parser.add_argument("--gpus", type=int, default=1, metavar="N", help="that the script runs on")


def run(args: argparse.Namespace) -> int:
    found = repository.find(Path.cwd())
    hf = args.subject.removeprefix(_HF) if args.subject.startswith(_HF) else None
    if args.gpus < 1:
        raise UsageError(f"--gpus is at least 1, got {args.gpus}")
    program = None
    if args.is_module or (args.subject.endswith(".py") and not hf):
        program = script.describe(found, args.subject, args.pytest_args, args.gpus, args.is_module)
    elif args.subject and not hf:
        raise UsageError(
            "expected an id or a folder after hf:, a .py script, or -m and a module, "
            f"got {args.subject!r}"
        )
    elif args.pytest_args or args.gpus > 1:
        raise UsageError("only a script takes --gpus, or arguments after --")
    from ..starter.setting_up import set_up  # which loads torch

    done = set_up(found, hf, program)
    for path, action in done.actions.items():
        print(f"{action} {os.path.relpath(found.root / path)}")
    for note in done.notes:
        print(f"note: {note}")
    root = os.path.relpath(found.root)
    cd = "" if root == "." else f"cd {root} && "
    paths = [found.tests, *(path for path in done.actions if not path.is_relative_to(found.tests))]
    if program and program.path and not found.tracks(program.path):
        paths.append(program.path)
    print("\nA pull request is compared with its base, so nothing has to be recorded.")
    print(f"To gate upgrades of torch too, store baselines: {cd}{shlex.join(done.record)}")
    print("\nNext, commit the files. Then this compares any edit with that commit:")
    print(f"  {cd}git add {shlex.join(map(str, paths))} && git commit -m 'Gate with pytest-padmm'")
    print(f"  {shlex.join(['pytest', '--padmm', '--padmm-base', 'HEAD', str(found.tests)])}")
    return 0
