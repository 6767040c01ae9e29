"""Show what moved between two JSON reports, two Python interpreters or two git revisions."""

import argparse
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import launch
from ..errors import UsageError
from ..gate.schema import reports
from ..gate.schema.reports import Report
from ..launch.checkout import Checkout
from ..launch.history import GitHistory
from ..report import items, pages
from ..report.two_runs import compare_reports
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A")
    parser.add_argument("now", metavar="B")
    parser.add_argument("--threshold", type=float, default=3.0, metavar="PERCENT")
    arguments.add_reports(parser)
    parser.epilog = "Arguments after -- go to pytest."


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.threshold < float("inf"):
        raise UsageError(f"--threshold is a percentage such as 3, got {args.threshold}")
    first, second = map(_report_source, (args.before, args.now))
    with tempfile.TemporaryDirectory(prefix="padmm-") as folder:
        # The second run is gated against the first, so that it measures a slowdown again.
        options = [f"--padmm-baselines={folder}/baselines", f"--padmm-threshold={args.threshold}"]
        options += ["--padmm-missing=skip", "-q", "--tb=no", "--no-summary", *args.pytest_args]
        before = first(Path(folder, "a"), ["--padmm-update", *options])
        now = second(Path(folder, "b"), options)
    report = compare_reports(before, now, args.threshold)

    print(*items.listing(report), sep="\n")
    pages.publish(report, args.report)
    return int(report.is_red)


def _report_source(word: str) -> Callable[[Path, list[str]], Report]:
    """Return a function that gets A or B's report, given a scratch folder and pytest options."""
    if word.lower().endswith(".json"):
        report = reports.read(Path(word))
        return lambda folder, options: report
    # A bare word is a program only if it is named like Python: `test` is also a usual branch.
    python = shutil.which(word) if os.sep in word or word.startswith("python") else None
    commit = GitHistory(Path.cwd()).commit(word)
    if python and commit:
        raise UsageError(f"{word} is both a program and a git revision: give a path or a hash")
    if python:
        return functools.partial(launch.gate, os.path.abspath(python), Path.cwd(), {})
    if commit:
        return functools.partial(_run_revision, commit)
    raise UsageError(f"{word} is no .json report, Python interpreter or git revision")


def _run_revision(commit: str, folder: Path, options: list[str]) -> Report:
    checkout = Checkout(GitHistory.around(Path.cwd()), commit, folder)
    return launch.gate_in_checkout(checkout, checkout.path(Path.cwd()), {}, options)
