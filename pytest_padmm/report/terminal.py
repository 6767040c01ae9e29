"""Write the summary at the end of a `--padmm` run."""

import itertools
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import TestResult
from . import causes, changes, run_notes
from .run_notes import RECORD_COMMAND, Topic, count_of_tests, folding_to_first, indented_list

_MOST_LINES = 9  # under the heading
_FOLDING_ORDER = (
    "written", "targets", "checks", "gone", "skips", "notes", "remarks", "uncollected",
    "unrecorded", "base", "trailers", "builds", "not compared",
)  # fmt: skip
_MOST_UPDATES = 8
_MOST_FAILURES, _LINES_PER_FAILURE = 4, 2


@dataclass
class Summary:
    """A run's report, and what became of its baseline files."""

    report: Report
    gone: list[str] = field(default_factory=list)  # stored tests and checks that no longer exist
    dropped: bool = False  # their baselines were removed
    written: list[str] = field(default_factory=list)
    updated: dict[str, TestResult] = field(default_factory=dict)  # the tests that were recorded
    start: Path | None = None  # the folder that pytest was started in
    record: str = RECORD_COMMAND  # the command that records this run's missing baselines


def lines(summary: Summary, verbose: bool = False) -> list[str]:
    """Return the summary. Unless `verbose`, it folds to fit, and a failure has only its cause."""
    tests = summary.report.tests
    failed = {name: test for name, test in tests.items() if test.outcome == "failed"}
    topics = {
        "remarks": _remarks({name: test for name, test in tests.items() if name not in failed}),
        **run_notes.topics(summary.report, summary.record),
        "gone": _gone_baselines(summary),
        "written": _written_files(summary.written),
    }
    shown = {name: topic.lines for name, topic in topics.items()}
    for name in _FOLDING_ORDER:
        if not verbose and len(shown[name]) > 1 and sum(map(len, shown.values())) > _MOST_LINES:
            shown[name] = [topics[name].folded]
    failures = _remarks(failed).lines if verbose else _regressions(failed)
    accepted = [] if shown["remarks"] == topics["remarks"].lines else _first([*_accepted(tests)])
    every = itertools.chain(*shown.values(), _updates(summary, verbose), accepted, failures)
    return [causes.with_short_paths(line, summary.start) for line in every]


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_UPDATES
    return [*lines[:_MOST_UPDATES], f"and {more} more, which -v lists"] if more > 0 else lines


def _accepted(tests: dict[str, TestRecord]) -> Iterator[str]:
    """Yield a line for each accepted change, for when the remarks are folded."""
    for name, test in sorted(tests.items()):
        for each in test.findings:
            if each.accepted:
                change = each.message.partition("\n")[0].removesuffix(":")
                yield f"{causes.acceptance_and_means(each.accepted)}: {name}: {change}"


def _updates(summary: Summary, verbose: bool) -> Iterator[str]:
    """Say what an update changed in time and memory, largest change first."""
    found = []
    for name, result in summary.updated.items():
        checks = [each for each in changes.timed_checks(result) if each in result.recorded.checks]
        for kind, check in checks:
            change = changes.change(result, kind, check, against_base=False)
            label = f"{name}, {kind} {check}" if len(checks) > 1 else name
            found.append((label, change, change.side == "now"))
    listed = []
    for label, change, is_new in sorted(found, key=lambda each: -abs(each[1].ratio - 1)):
        is_estimate = isinstance(change, changes.CostChange)
        figures = f"{change.time_text}{' a step, estimated' if is_estimate else ''}"
        if change.memory_text:
            figures += f"; peak memory {change.memory_text}"
        if is_new or "->" in figures:
            listed.append(f"{'new' if is_new else 'changed'}: {label}: {figures}")
    listed.sort(key=lambda line: line.startswith("new"))
    yield from listed if verbose else _first(listed)
    if unchanged := len(found) - len(listed):
        yield f"time and memory are unchanged in {unchanged} of {len(found)} recorded checks"


def _regressions(failed: dict[str, TestRecord]) -> Iterator[str]:
    """Repeat the start of each regression, since pytest's own text may have scrolled away."""
    names = [name for name, test in failed.items() if any(f.is_regression for f in test.findings)]
    for name in sorted(names)[:_MOST_FAILURES]:
        yield f"failed: {name}"
        yield from (f"  {line}" for line in failed[name].detail.splitlines()[:_LINES_PER_FAILURE])
    if len(names) > _MOST_FAILURES:
        yield f"failed: {len(names) - _MOST_FAILURES} more"


def _remarks(tests: dict[str, TestRecord]) -> Topic:
    shown = {
        name: list(filter(causes.is_shown, test.findings)) for name, test in sorted(tests.items())
    }
    texts = {name: causes.text(findings) for name, findings in shown.items() if findings}
    whole = "\n".join(f"{name}\n{textwrap.indent(text, '  ')}" for name, text in texts.items())
    first = next((f"{name}: {text}" for name, text in texts.items()), "").partition("\n")[0]
    folded = f"{first} (-v shows the remarks on {count_of_tests(len(texts))})"
    return Topic(whole.splitlines(), folded)


def _gone_baselines(summary: Summary) -> Topic:
    fate = "dropped" if summary.dropped else "a full --padmm-update drops them"
    title = f"baselines of tests or checks that are gone ({fate}):"
    whole = [title, *indented_list(summary.gone)] if summary.gone else []
    return Topic(whole, f"{title} {len(summary.gone)}, which -v lists")


def _written_files(paths: list[str]) -> Topic:
    if len(paths) < 2:
        return folding_to_first([f"updated: {path}" for path in paths])
    folded = f"updated: {len(paths)} files in {os.path.commonpath(paths) or '.'}"
    return Topic(["updated:", *indented_list(paths)], folded)
