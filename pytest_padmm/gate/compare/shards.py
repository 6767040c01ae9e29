"""Make one report of the reports of a run's shards."""

import collections
from collections.abc import Mapping

from ...errors import UsageError
from ..schema.reports import FORMAT, Checked, Report
from .judge import judged


def merged(shards: Mapping[str, Report]) -> Report:
    """`shards` go by their files' names. A test that one ran outranks its skip in another."""
    tests: dict[str, Checked] = {}
    homes: dict[str, str] = {}
    targets = collections.defaultdict[str, set[str]](set)
    for shard, report in shards.items():
        for name, description in report.targets.items():
            targets[name].add(description)
        for name, test in report.tests.items():
            if test.outcome == "skipped" and not test.findings:
                tests.setdefault(name, test)
            elif homes.setdefault(name, shard) != shard:
                raise UsageError(
                    f"{homes[name]} and {shard} both ran {name}, so they are no shards"
                )
            else:
                tests[name] = test
    errors = [f"{shard}: {error}" for shard, report in shards.items() for error in report.errors]
    described = {name: "; ".join(sorted(each)) for name, each in targets.items()}
    return judged(Report(FORMAT, described, tests, errors))
