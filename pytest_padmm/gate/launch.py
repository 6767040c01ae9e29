"""Run the gate in another process, and read its report."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import UsageError
from .schema import reports
from .schema.reports import Report

_FINISHED = (0, 1)  # pytest's exit statuses when its tests have run


def gate(
    python: str, start: Path, environment: Mapping[str, str], folder: Path, options: Sequence[str]
) -> Report:
    """`folder` is a scratch one. What pytest prints goes to stderr as it comes."""
    path = folder / "report.json"
    command = [python, "-m", "pytest", "--padmm", f"--padmm-report={path}", *options]
    variables = {**os.environ, **environment, "GITHUB_STEP_SUMMARY": ""}
    status = subprocess.run(command, cwd=start, env=variables, stdout=2).returncode
    if status not in _FINISHED or not path.exists():
        raise UsageError(f"{python} -m pytest --padmm exited with {status}, and ran no tests")
    return reports.read(path)


def importing_from(checkout: Path) -> dict[str, str]:
    """The environment in which a checkout's code comes before an installed copy of it."""
    paths = [str(checkout), str(checkout / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


def git(*args: str) -> str:
    """Its output, which is empty if it fails or there is no git."""
    if not shutil.which("git"):
        return ""
    return subprocess.run(["git", *args], capture_output=True, text=True).stdout.strip()
