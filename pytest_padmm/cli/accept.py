"""Update baselines from a run's JSON report, such as one from CI."""

import argparse
from pathlib import Path

from ..gate import acceptance
from ..gate.schema import reports
from ..gate.store import Store


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", type=Path)
    parser.add_argument("tests", nargs="*", metavar="TEXT", help="only tests whose id holds it")
    parser.add_argument("--baselines", type=Path, default=Path("baselines"), metavar="DIR")


def run(args: argparse.Namespace) -> int:
    def wanted(name: str) -> bool:
        return not args.tests or any(text in name for text in args.tests)

    report = reports.read(args.report)
    written = list(acceptance.accept(report, Store(args.baselines), wanted))
    refused = [
        name
        for name, test in report.tests.items()
        if wanted(name) and test.outcome == "failed" and not test.acceptable
    ]
    for path in written:
        print(f"updated {path}")
    for name in refused:
        print(f"not accepted, since it failed for more than its baselines: {name}")
    if not written:
        print("nothing to accept")
    return 1 if refused or not written else 0
