"""The summary at the end of a `--padmm` run."""

import collections
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..gate.compare.kinds import BY_TOPIC
from ..gate.schema.reports import Checked, Report
from ..gate.schema.results import Finding
from ..rules.gpus import GPUS, TARGETS
from . import causes

_BLIND_SPOTS = {
    "cpu": "timed decisions, Triton code or latency",
    **dict.fromkeys(
        GPUS, "timed decisions, autotune winners, what Triton code computes or latency"
    ),
}
_QUIET = ("same", "missing", "recorded", "measured")
_RECORD = "pytest --padmm --padmm-update-new"
UNCOLLECTED = "stored checks were not made, since a module was skipped:"
_MOST_LINES = 9  # under the heading
_MOST_LISTED, _MOST_FAILURES, _LINES_OF_A_CAUSE = 20, 4, 2


@dataclass
class Summary:
    """A run's report, and what became of its baseline files."""

    report: Report
    gone: list[str] = field(default_factory=list)
    dropped: bool = False
    written: list[str] = field(default_factory=list)
    start: Path | None = None  # the folder that pytest was started in
    record: str = _RECORD  # the command for this run's missing baselines


class _Topic(NamedTuple):
    """Lines of the summary, and the one that stands for them where there is no room."""

    lines: list[str]
    folded: str


def lines(summary: Summary, verbose: bool = False) -> list[str]:
    """Unless `verbose`, a failure has only its cause, and the rest folds until it fits."""
    report = summary.report
    failed = {name: test for name, test in report.tests.items() if test.outcome == "failed"}
    remarks = _remarks({n: t for n, t in report.tests.items() if n not in failed})
    targets, checks, unrecorded, notes, uncollected, skips = _counts(report, summary.record)
    gone, written = _gone(summary), _written(summary)
    topics = [remarks, targets, checks, unrecorded, notes, uncollected, skips, gone, written]
    first_to_fold = (written, targets, checks, gone, skips, notes, remarks, uncollected, unrecorded)
    for topic in () if verbose else first_to_fold:
        if len(topic.lines) > 1 and sum(len(each.lines) for each in topics) > _MOST_LINES:
            topic.lines[:] = [topic.folded]
    shown = [line for topic in topics for line in topic.lines]
    shown += _remarks(failed).lines if verbose else _causes(failed)
    return [causes.with_short_paths(line, summary.start) for line in shown]


def totals(report: Report) -> Iterator[str]:
    for topic in _counts(report, _RECORD):
        yield from map(causes.with_short_paths, topic.lines)
    if others := report.other_failures:
        yield f"FAILED: {len(others)} that use none of the fixtures:"
        yield from _listed([f"{name}: {why.partition(chr(10))[0]}" for name, why in others.items()])
    yield from (f"FAILED: {error}" for error in report.errors)


def is_shown(finding: Finding) -> bool:
    if finding.kind == "comparison":  # its test asserts what it expects
        return finding.status == "inconclusive"
    return finding.status not in _QUIET


def _causes(failed: dict[str, Checked]) -> Iterator[str]:
    """The start of each regression, since pytest's own text may have scrolled away."""
    names = [name for name, test in failed.items() if any(f.is_regression for f in test.findings)]
    for name in sorted(names)[:_MOST_FAILURES]:
        yield f"failed: {name}"
        yield from (f"  {line}" for line in failed[name].detail.splitlines()[:_LINES_OF_A_CAUSE])
    if len(names) > _MOST_FAILURES:
        yield f"failed: {len(names) - _MOST_FAILURES} more"


def _remarks(tests: dict[str, Checked]) -> _Topic:
    shown = {name: list(filter(is_shown, test.findings)) for name, test in sorted(tests.items())}
    texts = {name: causes.text(findings) for name, findings in shown.items() if findings}
    whole = "\n".join(f"{name}\n{textwrap.indent(text, '  ')}" for name, text in texts.items())
    first = next((f"{name}: {text}" for name, text in texts.items()), "").partition("\n")[0]
    return _Topic(whole.splitlines(), f"{first} (-v shows the remarks on {_tests(len(texts))})")


def _counts(report: Report, record: str) -> tuple[_Topic, ...]:
    tests = list(report.tests.values())
    every = [finding for test in tests for finding in test.findings]
    checks = []
    for kind in (*BY_TOPIC, "comparison"):
        counts = collections.Counter(each.status for each in every if each.kind == kind)
        if tally := ", ".join(f"{count} {status}" for status, count in sorted(counts.items())):
            checks.append(f"{kind} checks: {tally}")
    checks = checks or ["baseline checks: none"]
    if report.shard:
        checks.append("shard {} of {}: padmm merge judges the whole run".format(*report.shard))

    remarks = collections.Counter(filter(None, (each.remark for each in every)))
    noted = collections.Counter(note for test in tests for note in test.notes)
    notes = [f"  {count} of them: {remark}" for remark, count in remarks.items()]
    notes += (f"{count} noted: {note}" for note, count in noted.items())

    new = _with_no_baselines(tests)
    unrecorded = [_still_checked(report, folder, kinds, record) for folder, kinds in new.items()]
    # That line says why these were skipped.
    rest = [test for test in tests if not (new and test.detail.startswith("no baseline:"))]
    uncollected = sorted({test.detail for test in rest if test.detail.startswith(UNCOLLECTED)})
    rest = [test for test in rest if test.detail not in uncollected]
    skips: list[str] = []
    for outcome in ("skipped", "xfailed"):
        reasons = (test.detail for test in rest if test.outcome == outcome)
        skips += (f"{n} {outcome}: {why}" for why, n in collections.Counter(reasons).most_common())
    return (
        _targets(report),
        _Topic(checks, "; ".join(checks)),
        *map(_first, (unrecorded, notes, uncollected, skips)),
    )


def _targets(report: Report) -> _Topic:
    whole, named = [], sorted(report.targets.items())
    for name, description in named:
        whole.append(f"target {name}: {description}")
        if name in _BLIND_SPOTS:
            whole.append(f"  cannot check {_BLIND_SPOTS[name]}")
    blind = ", ".join(name for name, _ in named if name in _BLIND_SPOTS)
    folded = "; ".join(f"target {name}: {description}" for name, description in named)
    return _Topic(whole, folded + f"; nothing is timed on {blind}" * bool(blind))


def _with_no_baselines(tests: list[Checked]) -> dict[str, list[str]]:
    """Each target or GPU model on which no check found a baseline, and the kinds of check."""
    by_folder = collections.defaultdict[str, list[Finding]](list)
    for result in filter(None, (test.result for test in tests)):
        by_folder[result.place.folder] += (f for f in result.findings if f.kind in BY_TOPIC)
    return {
        folder: list(dict.fromkeys(each.kind for each in findings))
        for folder, findings in sorted(by_folder.items())
        if {each.status for each in findings} == {"missing"}
    }


def _still_checked(report: Report, folder: str, kinds: list[str], record: str) -> str:
    target = folder if folder in TARGETS else "cuda"
    tests = [test for name, test in report.tests.items() if name.endswith(f"{target}]")]
    values = sum(test.error is not None for test in tests)
    paired = any(each.kind == "comparison" for test in tests for each in test.findings)
    checked = [
        "assertions",
        f"values in {_tests(values)}" * bool(values),
        "paired timings" * paired,
    ]
    return (
        f"{folder} has no baselines for these tests, so only {_and(checked)} were checked; "
        f"record {_and(kinds)} with: {record}"
    )


def _gone(summary: Summary) -> _Topic:
    fate = "dropped" if summary.dropped else "a full --padmm-update drops them"
    title = f"baselines of tests or checks that are gone ({fate}):"
    whole = [title, *_listed(summary.gone)] if summary.gone else []
    return _Topic(whole, f"{title} {len(summary.gone)}, which -v lists")


def _written(summary: Summary) -> _Topic:
    if len(paths := summary.written) < 2:
        return _first([f"updated: {path}" for path in paths])
    folded = f"updated: {len(paths)} files in {os.path.commonpath(paths) or '.'}"
    return _Topic(["updated:", *_listed(paths)], folded)


def _first(whole: list[str]) -> _Topic:
    return _Topic(whole, f"{''.join(whole[:1]).strip()} (-v shows {len(whole) - 1} more)")


def _listed(items: list[str]) -> Iterator[str]:
    yield from (f"  {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED} more"


def _tests(count: int) -> str:
    return f"{count} test{'s' * (count != 1)}"


def _and(words: list[str]) -> str:
    *others, last = filter(None, words)
    return " and ".join(filter(None, [", ".join(others), last]))
