"""Update baselines from a run's JSON report, such as one from CI."""

import argparse
from pathlib import Path

from .. import launch
from ..gate import acceptance
from ..gate.schema import reports
from ..gate.store import Store


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", type=Path)
    parser.add_argument("tests", nargs="*", metavar="TEXT", help="only tests with it in their id")
    parser.add_argument("--baselines", type=Path, metavar="DIR", help="default: as for pytest")


def run(args: argparse.Namespace) -> int:
    def wanted(name: str) -> bool:
        return not args.tests or any(text in name for text in args.tests)

    report = reports.read(args.report)
    done = acceptance.accept(report, Store(args.baselines or launch.baselines_folder()), wanted)
    for path in done.written:
        print(f"updated {path}")
    for name, why in done.refused.items():
        print(f"not accepted, since {why}: {name}")
    if not done.written:
        print("nothing to accept")
    return 1 if done.refused or not done.written else 0
