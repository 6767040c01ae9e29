"""Make one report of the JSON reports of several CI shards."""

import argparse
from pathlib import Path

from ..errors import UsageError
from ..gate.compare import shards
from ..gate.schema import reports
from ..report import items, pages
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", type=Path, nargs="+", metavar="REPORT")
    parser.add_argument("--shards", dest="count", type=int, metavar="N", help="expect N reports")
    arguments.add_reports(parser)


def run(args: argparse.Namespace) -> int:
    if args.count is not None and args.count < 1:
        raise UsageError(f"--shards is a count from 1, got {args.count}")
    report = shards.merged({str(path): reports.read(path) for path in args.shards}, args.count)
    print(*items.listing(report), sep="\n")
    pages.publish(report, args.report)
    return int(report.is_red)
