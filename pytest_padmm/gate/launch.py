"""Run the gate in another process, and read its report."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import UsageError
from .schema import reports
from .schema.reports import Report


def gate(
    python: str, start: Path, environment: Mapping[str, str], folder: Path, options: Sequence[str]
) -> Report:
    """`folder` is a scratch one. What pytest prints goes to stderr as it comes."""
    path = folder / "report.json"
    command = [python, "-m", "pytest", "--padmm", f"--padmm-report={path}", *options]
    variables = {**os.environ, **environment, "GITHUB_STEP_SUMMARY": ""}
    status = subprocess.run(command, cwd=start, env=variables, stdout=2).returncode
    if not path.exists():
        raise UsageError(f"{python} -m pytest --padmm exited with {status}, and ran no tests")
    report = reports.read(path)
    if status and not report.is_red:
        report.errors.append(f"pytest exited with {status}")
    return report


def baselines_folder() -> Path:
    """Where `pytest --padmm` reads baselines when it is started here."""
    command = [sys.executable, "-m", "pytest", "-p", "pytest_padmm.plugin.baselines_folder"]
    done = subprocess.run(command, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise UsageError(f"pytest cannot say where the baselines are; give --baselines: {said}")
    return Path(os.path.relpath(os.fsdecode(done.stdout)))


def importing_from(checkout: Path) -> dict[str, str]:
    """The environment in which a checkout's code comes before an installed copy of it."""
    paths = [str(checkout), str(checkout / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


def git(*args: str) -> str:
    """Its output, which is empty if it fails or there is no git."""
    if not shutil.which("git"):
        return ""
    return subprocess.run(["git", *args], capture_output=True, text=True).stdout.strip()
