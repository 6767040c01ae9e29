"""Get a report from a file, from an interpreter or from a git revision."""

import functools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from .. import launch
from ..errors import UsageError
from ..gate.schema import reports
from ..gate.schema.reports import Report
from ..launch import git

# Given a scratch folder and pytest's options.
Side = Callable[[Path, list[str]], Report]


def find(word: str) -> Side:
    if word.lower().endswith(".json"):
        report = reports.read(Path(word))
        return lambda folder, options: report
    # A bare word is a program only if it is named like Python: `test` is also a usual branch.
    python = shutil.which(word) if os.sep in word or word.startswith("python") else None
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{word}^{{commit}}")
    if python and commit:
        raise UsageError(f"{word} is both a program and a git revision: give a path or a hash")
    if python:
        return functools.partial(launch.gate, os.path.abspath(python), Path.cwd(), {})
    if commit:
        return functools.partial(_run_revision, commit)
    raise UsageError(f"{word} is no .json report, Python interpreter or git revision")


def _run_revision(commit: str, folder: Path, options: list[str]) -> Report:
    """In a clone, so that the working tree stays as it is."""
    clone, top = folder / "checkout", git("rev-parse", "--show-toplevel")
    git("clone", "--quiet", "--shared", "--no-checkout", top, str(clone))
    git("-C", str(clone), "checkout", "--quiet", "--detach", commit)
    start = clone / git("rev-parse", "--show-prefix")
    if not start.is_dir():
        raise UsageError(f"cannot check out this folder at {commit}")
    return launch.gate(sys.executable, start, launch.importing_from(start), folder, options)
