"""Arguments that several commands take."""

import argparse
from pathlib import Path

from ..report import SUFFIXES


def add_reports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report",
        type=_report_path,
        action="append",
        default=[],
        metavar="FILE",
        help="write a .json, .md or .html report (repeatable)",
    )


def add_module_switch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m",
        dest="is_module",
        action="store_true",
        help="SUBJECT is a module, which is run as by python -m",
    )


def _report_path(name: str) -> Path:
    if (path := Path(name)).suffix.lower() not in SUFFIXES:
        raise argparse.ArgumentTypeError(f"{name} must end in {', '.join(SUFFIXES)}")
    return path
