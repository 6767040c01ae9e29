"""Measure the current commit with asv, compare it with the baselines, and publish the history."""

import argparse
import importlib.util
import os
import sys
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
    arguments.add_reports(parser)
    parser.epilog = "Arguments after -- go to pytest."


def run(args: argparse.Namespace) -> int:
    if not importlib.util.find_spec("asv"):
        raise UsageError("asv is not installed: pip install 'asv>=0.6.6,<0.7'")
    from ..nightly import runs

    default = Path(SECOND_ASV_CONFIG if os.path.exists(SECOND_ASV_CONFIG) else ASV_CONFIG)
    report, site = runs.run(args.config or default, args.pytorch, args.pytest_args)
    if report is None:
        print("padmm failed: nothing was measured, or asv could not store it", file=sys.stderr)
        return 1
    print(*items.listing(report), f"the site is in {os.path.relpath(site)}", sep="\n")
    pages.publish(report, [*args.report, site / "report.html"])
    return int(report.is_red)
