"""Show what moved between two JSON reports, two Python interpreters or two git revisions."""

import argparse
import tempfile
from pathlib import Path

from ..errors import UsageError
from ..report import items, pages
from ..report.two_runs import contrast
from . import arguments, sides


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A")
    parser.add_argument("now", metavar="B")
    parser.add_argument("--threshold", type=float, default=3.0, metavar="PERCENT")
    arguments.add_reports(parser)
    parser.epilog = "Arguments after -- go to pytest."


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.threshold < float("inf"):
        raise UsageError(f"--threshold is a percentage such as 3, got {args.threshold}")
    first, second = map(sides.find, (args.before, args.now))
    with tempfile.TemporaryDirectory(prefix="padmm-") as folder:
        # The second run is gated against the first, so that it measures a slowdown again.
        options = [f"--padmm-baselines={folder}/baselines", f"--padmm-threshold={args.threshold}"]
        options += ["--padmm-missing=skip", "-q", "--tb=no", "--no-summary", *args.pytest_args]
        before = first(Path(folder, "a"), ["--padmm-update", *options])
        now = second(Path(folder, "b"), options)
    report = contrast(before, now, args.threshold)

    print(*items.listing(report), sep="\n")
    pages.publish(report, args.report)
    return int(report.is_red)
