"""Write a starter test, asv's config, ignore rules and GitHub workflows. It overwrites nothing."""

import argparse
import os
import shlex
from pathlib import Path

from ..starter import repository


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        type=_hf_subject,
        metavar="hf:ID_OR_FOLDER",
        help="a transformers model for the test; default: a small model",
    )


def _hf_subject(text: str) -> str:
    if not (text.startswith("hf:") and (subject := text.removeprefix("hf:"))):
        raise argparse.ArgumentTypeError(f"expected an id or a folder after hf:, got {text!r}")
    return subject


def run(args: argparse.Namespace) -> int:
    found = repository.find(Path.cwd())
    from ..starter.setting_up import set_up  # which loads torch

    done = set_up(found, args.model)
    for path, action in done.actions.items():
        print(f"{action} {os.path.relpath(found.root / path)}")
    for note in done.notes:
        print(f"note: {note}")
    root = os.path.relpath(found.root)
    cd = "" if root == "." else f"cd {root} && "
    print("\nNext, record the baselines and commit them:")
    print(f"  {cd}{shlex.join(done.record)}")
    others = (path for path in done.actions if not path.is_relative_to(found.tests))
    paths = shlex.join(map(str, [found.tests, found.baselines, *others]))
    print(f"  git add {paths} && git commit -m 'Gate the model with pytest-padmm'")
    return 0
