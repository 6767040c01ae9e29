"""Merge the reports of a run's shards."""

import collections
from collections.abc import Mapping

from msgspec.structs import replace

from ...errors import UsageError
from ..schema.base import BaseSummary
from ..schema.reports import FORMAT, Report, TestRecord
from .judge import with_verdict

_MOST_ABSENT_LISTED = 10


def merged(shards: Mapping[str, Report], count: int | None = None) -> Report:
    """Merge reports, given by file name. A test that ran in one shard overrides its skips."""
    _check_complete(shards, count)
    tests: dict[str, TestRecord] = {}
    ran_in: dict[str, str] = {}
    targets = collections.defaultdict[str, set[str]](set)
    for shard, report in shards.items():
        for name, description in report.targets.items():
            targets[name].add(description)
        for name, test in report.tests.items():
            if test.outcome == "skipped" and not test.findings:
                tests.setdefault(name, test)
            elif ran_in.setdefault(name, shard) != shard:
                raise UsageError(f"{ran_in[name]} and {shard} overlap: both ran {name}")
            else:
                tests[name] = test
    errors = [f"{shard}: {error}" for shard, report in shards.items() for error in report.errors]
    others = {name: why for each in shards.values() for name, why in each.other_failures.items()}
    described = {name: "; ".join(sorted(each)) for name, each in targets.items()}
    torch, base = _common_torch(shards), _common_base(shards)
    return with_verdict(Report(FORMAT, described, tests, errors, others, torch, base=base))


def _common_base(shards: Mapping[str, Report]) -> BaseSummary | None:
    files = {each.base.commit[:7] if each.base else "none": name for name, each in shards.items()}
    if len(files) > 1:
        ran = ", ".join(f"{name} with {commit}" for commit, name in files.items())
        raise UsageError(f"shards must use one base, but these differ: {ran}")
    if not (bases := [each.base for each in shards.values() if each.base]):
        return None
    unused = set.intersection(*(set(each.unused_trailers) for each in bases))
    return replace(
        bases[0],
        cached=all(each.cached for each in bases),
        removed=tuple(sorted({name for each in bases for name in each.removed})),
        unused_trailers=tuple(sorted(unused)),
    )


def _check_complete(shards: Mapping[str, Report], count: int | None) -> None:
    stated = {name: report.shard for name, report in shards.items() if report.shard}
    totals = {total for _, total in stated.values()}
    if count:
        totals.add(count)
    if len(totals) > 1:
        raise UsageError(f"the numbers of shards disagree: {', '.join(map(str, sorted(totals)))}")
    files: dict[int, str] = {}
    for name, (number, _) in stated.items():
        if files.setdefault(number, name) != name:
            raise UsageError(f"{files[number]} and {name} are both shard {number}")
    total = max(totals, default=0)
    if stated and len(files) < total:
        numbers = range(1, min(total, len(files) + _MOST_ABSENT_LISTED) + 1)
        absent = ", ".join(str(each) for each in numbers if each not in files)
        raise UsageError(f"of {total} shards, these are absent: {absent}")
    if count and count != len(shards):
        raise UsageError(f"the run has {count} shards, and there are {len(shards)} reports")


def _common_torch(shards: Mapping[str, Report]) -> str | None:
    """Return the torch version of all shards. CPU and CUDA builds of a release count as one."""
    files: dict[str, str] = {}
    for name, report in shards.items():
        versions = [report.torch]
        versions += (test.result.versions.torch for test in report.tests.values() if test.result)
        files |= {version.partition("+")[0]: name for version in filter(None, versions)}
    if len(files) > 1:
        ran = ", ".join(f"{name} with {version}" for version, name in files.items())
        raise UsageError(f"shards must use one torch version, but these differ: {ran}")
    return next(iter(files), None)
