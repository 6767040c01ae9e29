"""Make one report of the JSON reports of several CI shards."""

import argparse
from pathlib import Path

from ..gate.compare import shards
from ..gate.schema import reports
from ..report import items, pages
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", type=Path, nargs="+", metavar="REPORT")
    arguments.add_reports(parser)


def run(args: argparse.Namespace) -> int:
    report = shards.merged({str(path): reports.read(path) for path in args.shards})
    print(*items.listing(report), sep="\n")
    pages.publish(report, args.report)
    return int(report.is_red)
