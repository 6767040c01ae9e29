"""Make one report of the reports of a run's shards."""

import collections
from collections.abc import Mapping

from ...errors import UsageError
from ..schema.reports import FORMAT, Checked, Report
from .judge import judged

_MOST_NAMED = 10


def merged(shards: Mapping[str, Report], count: int | None = None) -> Report:
    """`shards` go by their files' names. A test that one ran outranks its skip in another."""
    _check_complete(shards, count)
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
    others = {name: why for each in shards.values() for name, why in each.other_failures.items()}
    described = {name: "; ".join(sorted(each)) for name, each in targets.items()}
    return judged(Report(FORMAT, described, tests, errors, others, _one_torch(shards)))


def _check_complete(shards: Mapping[str, Report], count: int | None) -> None:
    stated = {name: report.shard for name, report in shards.items() if report.shard}
    counts = {total for _, total in stated.values()} | ({count} if count else set())
    if len(counts) > 1:
        raise UsageError(f"the run has {' or '.join(map(str, sorted(counts)))} shards; which?")
    files: dict[int, str] = {}
    for name, (number, _) in stated.items():
        if files.setdefault(number, name) != name:
            raise UsageError(f"{files[number]} and {name} are both shard {number}")
    for total in counts:
        if stated and len(files) < total:
            numbers = range(1, min(total, len(files) + _MOST_NAMED) + 1)
            absent = ", ".join(str(each) for each in numbers if each not in files)
            raise UsageError(f"of {total} shards, these are absent: {absent}")
    if count and count != len(shards):
        raise UsageError(f"the run has {count} shards, and there are {len(shards)} reports")


def _one_torch(shards: Mapping[str, Report]) -> str | None:
    """The builds of one release, such as for CPU and for CUDA, count as one."""
    files: dict[str, str] = {}
    for name, report in shards.items():
        versions = [report.torch]
        versions += (test.result.versions.torch for test in report.tests.values() if test.result)
        files |= {version.partition("+")[0]: name for version in filter(None, versions)}
    if len(files) > 1:
        ran = ", ".join(f"{name} with {version}" for version, name in files.items())
        raise UsageError(f"shards have one torch, but these ran with several: {ran}")
    return next(iter(files), None)
