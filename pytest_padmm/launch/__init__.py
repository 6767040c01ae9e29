"""Run pytest in another process, here or in a checkout of another commit."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..gate.schema import reports
from ..gate.schema.reports import Report
from .checkout import Checkout


def gate(
    python: str, start: Path, environment: Mapping[str, str], folder: Path, options: Sequence[str]
) -> Report:
    """Run `pytest --padmm` in `start`, with its output on stderr and its report in `folder`."""
    path = folder / "report.json"
    command = [python, "-m", "pytest", "--padmm", f"--padmm-report={path}"]
    command += ["--override-ini=padmm_base=", *options]
    variables = {**os.environ, **environment, "GITHUB_STEP_SUMMARY": ""}
    status = subprocess.run(command, cwd=start, env=variables, stdout=2).returncode
    if not path.exists():
        raise UsageError(f"{python} -m pytest --padmm exited with {status}, and ran no tests")
    report = reports.read(path)
    if status and not report.is_red:
        report.errors.append(f"pytest exited with {status}")
    return report


def gate_in_checkout(
    checkout: Checkout, start: Path, environment: Mapping[str, str], options: Sequence[str]
) -> Report:
    """Run `pytest --padmm` on a checkout's code. `start` is one of its folders."""
    if not start.is_dir():
        raise UsageError(f"the commit has no folder {start.relative_to(checkout.top)}")
    variables = checkout.variables({**os.environ, **importing_from(start), **environment})
    moved = list(map(checkout.word, options))
    return gate(sys.executable, start, variables, checkout.folder, moved)


def pytest_settings(start: Path) -> dict[str, Any]:
    """Ask pytest for its `testpaths`, `python_files` and `baselines` when it starts in a folder."""
    command = [sys.executable, "-m", "pytest", "-p", "pytest_padmm.plugin.print_settings"]
    done = subprocess.run(command, cwd=start, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UsageError(f"pytest does not start in {start}: {done.stderr.strip()}")
    settings: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return settings


def baselines_folder() -> Path:
    """Return where `pytest --padmm` reads baselines when it is started here."""
    return Path(os.path.relpath(pytest_settings(Path.cwd())["baselines"]))


def importing_from(checkout: Path) -> dict[str, str]:
    """Return the variables that put a checkout's code before an installed copy of it."""
    paths = [str(checkout), str(checkout / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}
