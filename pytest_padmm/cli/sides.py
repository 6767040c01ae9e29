"""Get a report from a file, from an interpreter or from a git revision."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from ..errors import UsageError
from ..gate import reports
from ..gate.reports import Report

# Given a scratch folder and pytest's options.
Side = Callable[[Path, list[str]], Report]
_FINISHED = (0, 1)  # pytest's exit statuses when its tests have run


def find(word: str) -> Side:
    if word.lower().endswith(".json"):
        report = reports.read(Path(word))
        return lambda folder, options: report
    # A bare word is a program only if it is named like Python: `test` is also a usual branch.
    python = shutil.which(word) if os.sep in word or word.startswith("python") else None
    commit = _git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{word}^{{commit}}")
    if python and commit:
        raise UsageError(f"{word} is both a program and a git revision: give a path or a hash")
    if python:
        return functools.partial(_run, os.path.abspath(python), Path.cwd(), {})
    if commit:
        return functools.partial(_run_revision, commit)
    raise UsageError(f"{word} is no .json report, Python interpreter or git revision")


def _run_revision(commit: str, folder: Path, options: list[str]) -> Report:
    """In a clone, so that the working tree stays as it is."""
    clone = folder / "checkout"
    _git(
        "clone",
        "--quiet",
        "--shared",
        "--no-checkout",
        _git("rev-parse", "--show-toplevel"),
        str(clone),
    )
    _git("-C", str(clone), "checkout", "--quiet", "--detach", commit)
    start = clone / _git("rev-parse", "--show-prefix")
    if not start.is_dir():
        raise UsageError(f"cannot check out this folder at {commit}")
    paths = [str(start), str(start / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return _run(sys.executable, start, {"PYTHONPATH": os.pathsep.join(paths)}, folder, options)


def _run(
    python: str, start: Path, environment: Mapping[str, str], folder: Path, options: list[str]
) -> Report:
    path = folder / "report.json"
    command = [python, "-m", "pytest", "--padmm", f"--padmm-report={path}", *options]
    quiet = ["-q", "--tb=no", "--no-summary"]
    variables = {**os.environ, **environment, "GITHUB_STEP_SUMMARY": ""}
    status = subprocess.run([*command, *quiet], cwd=start, env=variables, stdout=2).returncode
    if status not in _FINISHED or not path.exists():
        raise UsageError(f"{python} -m pytest --padmm exited with {status}, and ran no tests")
    return reports.read(path)


def _git(*args: str) -> str:
    """Its output, which is empty if it fails or there is no git."""
    if not shutil.which("git"):
        return ""
    return subprocess.run(["git", *args], capture_output=True, text=True).stdout.strip()
