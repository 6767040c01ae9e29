"""Describe a run as a whole: its targets, its base, its counts of checks, and its warnings."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..gate.compare.kinds import BY_TOPIC
from ..gate.schema.base import BaseSummary
from ..gate.schema.reports import Report
from ..gate.schema.results import Finding
from ..rules.gpus import GPUS, TARGETS
from . import causes

RECORD_COMMAND = "pytest --padmm --padmm-update-new"
UNCOLLECTED = "stored checks were not made, since a module was skipped:"
_BLIND_SPOTS = {
    "cpu": "timed decisions, Triton code or latency",
    **dict.fromkeys(
        GPUS, "timed decisions, autotune winners, what Triton code computes or latency"
    ),
}
_WARNINGS = ("not compared", "trailers", "builds", "unrecorded", "uncollected")
_MOST_LISTED = 20


class Topic(NamedTuple):
    """Some lines of the summary, and one line to replace them if there is no room."""

    lines: list[str]
    folded: str


def remarks(report: Report) -> Iterator[str]:
    for name, topic in topics(report).items():
        if name not in _WARNINGS:
            yield from map(causes.with_short_paths, topic.lines)


def warnings(report: Report) -> Iterator[str]:
    """Yield what a reader must see, though it is about no single test."""
    yield from (f"FAILED: {error}" for error in report.errors)
    if others := report.other_failures:
        yield f"FAILED: {len(others)} that use none of the fixtures:"
        yield from indented_list(
            [f"{name}: {causes.first_line(why)}" for name, why in others.items()]
        )
    by_name = topics(report)
    yield from (line for name in _WARNINGS for line in by_name[name].lines)


def topics(report: Report, record: str = RECORD_COMMAND) -> dict[str, Topic]:
    """Return the notes by topic. `record` is the command that records missing baselines."""
    tests, base = list(report.tests.values()), report.base
    findings = [finding for test in tests for finding in test.findings]
    remarked = collections.Counter(each.remark for each in findings if each.remark)
    noted = collections.Counter(note for test in tests for note in test.notes)
    notes = [f"  {count} of them: {remark}" for remark, count in remarked.items()]
    notes += (f"{count} noted: {note}" for note, count in noted.items())

    unrecorded = list(_targets_without_baselines(report, record))
    if unrecorded:  # those lines say why these tests were skipped
        tests = [test for test in tests if not test.detail.startswith("no baseline:")]
    uncollected = sorted({test.detail for test in tests if test.detail.startswith(UNCOLLECTED)})
    tests = [test for test in tests if test.detail not in uncollected]
    skips: list[str] = []
    for outcome in ("skipped", "xfailed"):
        reasons = collections.Counter(test.detail for test in tests if test.outcome == outcome)
        skips += (f"{n} {outcome}: {why}" for why, n in reasons.most_common())
    return {
        "targets": _targets(report),
        "base": folding_to_first(_base_notes(base) if base else ()),
        "not compared": folding_to_first(_not_compared(base, findings) if base else ()),
        "trailers": folding_to_first(_unused_trailers(base) if base else ()),
        "builds": folding_to_first(_build_notes(report)),
        "checks": _check_counts(findings, report.shard),
        "unrecorded": folding_to_first(unrecorded),
        "notes": folding_to_first(notes),
        "uncollected": folding_to_first(uncollected),
        "skips": folding_to_first(skips),
    }


def _check_counts(findings: list[Finding], shard: tuple[int, int] | None) -> Topic:
    lines = []
    for against_base, kind in itertools.product((True, False), (*BY_TOPIC, "comparison")):
        own = (each for each in findings if (each.against_base, each.kind) == (against_base, kind))
        counts = collections.Counter("accepted" if each.accepted else each.status for each in own)
        if tally := ", ".join(f"{count} {status}" for status, count in sorted(counts.items())):
            lines.append(f"{kind} checks{' against the base' if against_base else ''}: {tally}")
    lines = lines or ["baseline checks: none"]
    if shard:
        lines.append("shard {} of {}: padmm merge judges the whole run".format(*shard))
    return Topic(lines, "; ".join(lines))


def _targets(report: Report) -> Topic:
    whole, named = [], sorted(report.targets.items())
    for name, description in named:
        whole.append(f"target {name}: {description}")
        if name in _BLIND_SPOTS:
            whole.append(f"  cannot check {_BLIND_SPOTS[name]}")
    blind = ", ".join(name for name, _ in named if name in _BLIND_SPOTS)
    folded = "; ".join(f"target {name}: {description}" for name, description in named)
    return Topic(whole, f"{folded}; nothing is timed on {blind}" if blind else folded)


def _targets_without_baselines(report: Report, record: str) -> Iterator[str]:
    """Yield a line for each target or GPU model on which no check found a baseline."""
    by_folder = collections.defaultdict[str, list[Finding]](list)
    for result in filter(None, (test.result for test in report.tests.values())):
        by_folder[result.place.folder] += (f for f in result.findings if f.kind in BY_TOPIC)
    for folder, findings in sorted(by_folder.items()):
        if {each.status for each in findings} == {"missing"}:
            checked = _checked_without_baselines(report, folder if folder in TARGETS else "cuda")
            kinds = list(dict.fromkeys(each.kind for each in findings))
            yield (
                f"{folder} has no baselines for these tests, so only {_join_with_and(checked)} "
                f"were checked; record {_join_with_and(kinds)} with: {record}"
            )


def _checked_without_baselines(report: Report, target: str) -> list[str]:
    tests = [test for name, test in report.tests.items() if name.endswith(f"{target}]")]
    checked = ["assertions"]
    if with_values := [test for test in tests if test.error is not None]:
        checked.append(f"values in {count_of_tests(len(with_values))}")
    if any(each.kind == "comparison" for test in tests for each in test.findings):
        checked.append("paired timings")
    return checked


def _base_notes(base: BaseSummary) -> Iterator[str]:
    line = f"compared with {base.commit[:7]}, the merge base with {base.revision}"
    yield f"{line} (its results were cached)" if base.cached else line
    yield from (f"only the base has {name}" for name in base.removed)


def _not_compared(base: BaseSummary, findings: list[Finding]) -> Iterator[str]:
    """Say what a comparison with the base could not have caught."""
    if base.dependencies:
        yield (
            f"the branch changes its pinned dependencies ({'; '.join(base.dependencies)}), "
            "but the base ran with the same packages: only stored baselines gate an upgrade"
        )
    if base.removed and any(each.status == "new" for each in findings):
        yield (
            "the branch both removes and adds tests: a test that it renames or moves is not "
            "compared with the base, so a change in its cost goes unseen"
        )
    if base.is_unchanged:
        yield "the working tree does not differ from the base, so that comparison shows nothing"


def _unused_trailers(base: BaseSummary) -> Iterator[str]:
    for text in base.unused_trailers:
        yield f"no selected test matches Padmm-Accept: {text} (a trailer takes one part of an id)"
    for text in base.misplaced_trailers:
        yield f"Padmm-Accept: {text} is no trailer: put it on a last line of its own, unindented"


def _build_notes(report: Report) -> list[str]:
    results = filter(None, (test.result for test in report.tests.values()))
    return list(dict.fromkeys(each.other_build for each in results if each.other_build))


def folding_to_first(lines: Iterable[str]) -> Topic:
    whole = list(lines)
    return Topic(whole, f"{''.join(whole[:1]).strip()} (-v shows {len(whole) - 1} more)")


def indented_list(items: list[str]) -> Iterator[str]:
    yield from (f"  {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED} more"


def count_of_tests(count: int) -> str:
    return "1 test" if count == 1 else f"{count} tests"


def _join_with_and(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
