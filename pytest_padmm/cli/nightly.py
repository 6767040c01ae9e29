"""Measure the current commit with asv, publish the history, and find each regression's commit."""

import argparse
import importlib.util
import os
from pathlib import Path

from ..errors import UsageError
from ..report import items, pages
from ..starter.repository import ASV_CONFIG, SECOND_ASV_CONFIG
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"default: {SECOND_ASV_CONFIG}, or else {ASV_CONFIG}",
    )
    parser.add_argument(
        "--pytorch",
        type=Path,
        metavar="CHECKOUT",
        help="file the results under the installed torch's commit in that checkout",
    )
    parser.add_argument(
        "--search",
        type=float,
        default=20,
        metavar="MINUTES",
        help="how long to look for the regressions' commits (default: 20)",
    )
    arguments.add_reports(parser)
    parser.epilog = "Arguments after -- go to pytest."


def run(args: argparse.Namespace) -> int:
    if not args.search >= 0:
        raise UsageError(f"--search is a number of minutes, got {args.search}")
    if not importlib.util.find_spec("asv"):
        raise UsageError("asv is not installed: pip install 'asv>=0.6.6,<0.7'")
    from ..nightly import runs

    default = Path(SECOND_ASV_CONFIG if os.path.exists(SECOND_ASV_CONFIG) else ASV_CONFIG)
    report, site = runs.run(
        args.config or default, args.pytorch, args.pytest_args, 60 * args.search
    )
    print(*items.listing(report), sep="\n")
    if site:
        print(f"the site is in {os.path.relpath(site)}")
    pages.publish(report, [*args.report, site / "report.html"] if site else args.report)
    return int(report.is_red)
