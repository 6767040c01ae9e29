"""The summary at the end of a `--padmm` run."""

import collections
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..gate.compare.kinds import BY_TOPIC
from ..gate.schema.reports import Report
from ..gate.schema.results import Finding
from ..rules.gpus import GPUS

_BLIND_SPOTS = {
    "cpu": "timed decisions, Triton code or latency",
    **dict.fromkeys(
        GPUS, "timed decisions, autotune winners, what Triton code computes or latency"
    ),
}
_QUIET = ("same", "missing", "recorded", "measured")
_MOST_LISTED = 20


@dataclass
class Summary:
    """A run's report, and what became of its baseline files."""

    report: Report
    gone: list[str] = field(default_factory=list)
    dropped: bool = False
    written: list[str] = field(default_factory=list)


def lines(summary: Summary) -> Iterator[str]:
    for name, test in sorted(summary.report.tests.items()):
        if shown := [each.message for each in test.findings if is_shown(each)]:
            yield name
            yield textwrap.indent("\n".join(shown), "  ")
    yield from _counts(summary.report)
    if summary.gone:
        fate = "dropped" if summary.dropped else "a full --padmm-update drops them"
        yield f"baselines of tests or checks that are gone ({fate}):"
        yield from _listed(summary.gone)
    if summary.written:
        yield "updated:"
        yield from _listed(summary.written)


def totals(report: Report) -> Iterator[str]:
    yield from _counts(report)
    if others := report.other_failures:
        yield f"FAILED: {len(others)} that use none of the fixtures:"
        yield from _listed([f"{name}: {why.partition(chr(10))[0]}" for name, why in others.items()])
    yield from (f"FAILED: {error}" for error in report.errors)


def _counts(report: Report) -> Iterator[str]:
    for name, description in sorted(report.targets.items()):
        yield f"target {name}: {description}"
        if name in _BLIND_SPOTS:
            yield f"  cannot check {_BLIND_SPOTS[name]}"

    tests = report.tests.values()
    every = [finding for test in tests for finding in test.findings]
    for kind in (*BY_TOPIC, "comparison"):
        counts = collections.Counter(each.status for each in every if each.kind == kind)
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        if tally or kind in ("padding", "latency"):
            yield f"{kind} checks: {tally or 'none'}"
    for remark, count in collections.Counter(filter(None, (f.remark for f in every))).items():
        yield f"  {count} of them: {remark}"
    for note, count in collections.Counter(note for test in tests for note in test.notes).items():
        yield f"{count} noted: {note}"
    for outcome in ("skipped", "xfailed"):
        reasons = collections.Counter(test.detail for test in tests if test.outcome == outcome)
        for reason, count in reasons.most_common():
            yield f"{count} {outcome}: {reason}"
    if report.shard:
        yield "shard {} of {}: padmm merge judges the whole run".format(*report.shard)


def is_shown(finding: Finding) -> bool:
    if finding.kind == "comparison":  # its test asserts what it expects
        return finding.status == "inconclusive"
    return finding.status not in _QUIET


def _listed(items: list[str]) -> Iterator[str]:
    yield from (f"  {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED} more"
