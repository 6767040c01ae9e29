"""Write the summary at the end of a `--padmm` run."""

import collections
import itertools
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..gate.compare.kinds import BY_TOPIC
from ..gate.schema.base import BaseSummary
from ..gate.schema.reports import Report, TestRecord
from ..gate.schema.results import Finding, TestResult
from ..rules.gpus import GPUS, TARGETS
from . import causes, changes

_BLIND_SPOTS = {
    "cpu": "timed decisions, Triton code or latency",
    **dict.fromkeys(
        GPUS, "timed decisions, autotune winners, what Triton code computes or latency"
    ),
}
_QUIET = ("same", "missing", "recorded", "measured", "new")
_RECORD_COMMAND = "pytest --padmm --padmm-update-new"
UNCOLLECTED = "stored checks were not made, since a module was skipped:"
_MOST_LINES = 9  # under the heading
_FOLDING_ORDER = (
    "written", "targets", "checks", "gone", "skips", "notes", "remarks", "uncollected",
    "unrecorded", "base", "builds",
)  # fmt: skip
_WARNINGS = ("dependencies", "builds", "unrecorded", "uncollected")
_MOST_UPDATES = 8
_MOST_LISTED, _MOST_FAILURES, _LINES_PER_FAILURE = 20, 4, 2


@dataclass
class Summary:
    """A run's report, and what became of its baseline files."""

    report: Report
    gone: list[str] = field(default_factory=list)  # stored tests and checks that no longer exist
    dropped: bool = False  # their baselines were removed
    written: list[str] = field(default_factory=list)
    updated: dict[str, TestResult] = field(default_factory=dict)  # the tests that were recorded
    start: Path | None = None  # the folder that pytest was started in
    record: str = _RECORD_COMMAND  # the command that records this run's missing baselines


class _Topic(NamedTuple):
    """Some lines of the summary, and one line to replace them if there is no room."""

    lines: list[str]
    folded: str


def lines(summary: Summary, verbose: bool = False) -> list[str]:
    """Return the summary. Unless `verbose`, it folds to fit, and a failure has only its cause."""
    tests = summary.report.tests
    failed = {name: test for name, test in tests.items() if test.outcome == "failed"}
    topics = {
        "remarks": _remarks({name: test for name, test in tests.items() if name not in failed}),
        **_totals(summary.report, summary.record),
        "gone": _gone_baselines(summary),
        "written": _written_files(summary.written),
    }
    shown = {name: topic.lines for name, topic in topics.items()}
    for name in _FOLDING_ORDER:
        if not verbose and len(shown[name]) > 1 and sum(map(len, shown.values())) > _MOST_LINES:
            shown[name] = [topics[name].folded]
    failures = _remarks(failed).lines if verbose else _regressions(failed)
    accepted = [] if shown["remarks"] == topics["remarks"].lines else list(_accepted(tests))
    if len(accepted) > _MOST_UPDATES:
        accepted[_MOST_UPDATES:] = [f"and {len(accepted) - _MOST_UPDATES} more, which -v lists"]
    every = itertools.chain(*shown.values(), _updates(summary, verbose), accepted, failures)
    return [causes.with_short_paths(line, summary.start) for line in every]


def totals(report: Report) -> Iterator[str]:
    yield from remarks_on_run(report)
    yield from warnings(report)


def remarks_on_run(report: Report) -> Iterator[str]:
    for name, topic in _totals(report, _RECORD_COMMAND).items():
        if name not in _WARNINGS:
            yield from map(causes.with_short_paths, topic.lines)


def warnings(report: Report) -> Iterator[str]:
    """Yield what a reader must see, though it is about no single test."""
    topics = _totals(report, _RECORD_COMMAND)
    yield from (line for name in _WARNINGS for line in topics[name].lines)
    if others := report.other_failures:
        yield f"FAILED: {len(others)} that use none of the fixtures:"
        yield from _indented_list(
            [f"{name}: {why.partition(chr(10))[0]}" for name, why in others.items()]
        )
    yield from (f"FAILED: {error}" for error in report.errors)


def _build_notes(report: Report) -> list[str]:
    results = filter(None, (test.result for test in report.tests.values()))
    return list(dict.fromkeys(each.other_build for each in results if each.other_build))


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
            listed.append((is_new, f"{'new' if is_new else 'changed'}: {label}: {figures}"))
    listed.sort(key=lambda each: each[0])
    most = len(listed) if verbose else _MOST_UPDATES
    yield from (line for _, line in listed[:most])
    if len(listed) > most:
        yield f"and {len(listed) - most} more, which -v lists"
    if unchanged := len(found) - len(listed):
        yield f"time and memory are unchanged in {unchanged} of {len(found)} recorded checks"


def _base_notes(base: BaseSummary) -> Iterator[str]:
    line = f"compared with {base.commit[:7]}, the merge base with {base.revision}"
    if base.is_unchanged:
        line += ", from which the working tree does not differ"
    yield f"{line} (its results were cached)" if base.cached else line
    yield from (f"only the base has {name}" for name in base.removed)
    yield from (f"no selected test matches Padmm-Accept: {text}" for text in base.unused_trailers)


def _dependency_notes(report: Report) -> Iterator[str]:
    if report.base and report.base.dependencies:
        yield (
            f"the branch changes its pinned dependencies ({'; '.join(report.base.dependencies)}), "
            "but the base ran with the same packages: only stored baselines gate an upgrade"
        )


def is_shown(finding: Finding) -> bool:
    if finding.kind == "comparison":  # its test asserts what it expects
        return finding.status == "inconclusive"
    return finding.status not in _QUIET


def _regressions(failed: dict[str, TestRecord]) -> Iterator[str]:
    """Repeat the start of each regression, since pytest's own text may have scrolled away."""
    names = [name for name, test in failed.items() if any(f.is_regression for f in test.findings)]
    for name in sorted(names)[:_MOST_FAILURES]:
        yield f"failed: {name}"
        yield from (f"  {line}" for line in failed[name].detail.splitlines()[:_LINES_PER_FAILURE])
    if len(names) > _MOST_FAILURES:
        yield f"failed: {len(names) - _MOST_FAILURES} more"


def _remarks(tests: dict[str, TestRecord]) -> _Topic:
    shown = {name: list(filter(is_shown, test.findings)) for name, test in sorted(tests.items())}
    texts = {name: causes.text(findings) for name, findings in shown.items() if findings}
    whole = "\n".join(f"{name}\n{textwrap.indent(text, '  ')}" for name, text in texts.items())
    first = next((f"{name}: {text}" for name, text in texts.items()), "").partition("\n")[0]
    folded = f"{first} (-v shows the remarks on {_count_of_tests(len(texts))})"
    return _Topic(whole.splitlines(), folded)


def _totals(report: Report, record: str) -> dict[str, _Topic]:
    tests = list(report.tests.values())
    findings = [finding for test in tests for finding in test.findings]
    remarks = collections.Counter(each.remark for each in findings if each.remark)
    noted = collections.Counter(note for test in tests for note in test.notes)
    notes = [f"  {count} of them: {remark}" for remark, count in remarks.items()]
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
        "base": _folding_to_first(list(_base_notes(report.base)) if report.base else []),
        "dependencies": _folding_to_first(list(_dependency_notes(report))),
        "builds": _folding_to_first(_build_notes(report)),
        "checks": _check_counts(findings, report.shard),
        "unrecorded": _folding_to_first(unrecorded),
        "notes": _folding_to_first(notes),
        "uncollected": _folding_to_first(uncollected),
        "skips": _folding_to_first(skips),
    }


def _check_counts(findings: list[Finding], shard: tuple[int, int] | None) -> _Topic:
    lines = []
    for against_base, kind in itertools.product((True, False), (*BY_TOPIC, "comparison")):
        own = (each for each in findings if (each.against_base, each.kind) == (against_base, kind))
        counts = collections.Counter("accepted" if each.accepted else each.status for each in own)
        if tally := ", ".join(f"{count} {status}" for status, count in sorted(counts.items())):
            lines.append(f"{kind} checks{' against the base' if against_base else ''}: {tally}")
    lines = lines or ["baseline checks: none"]
    if shard:
        lines.append("shard {} of {}: padmm merge judges the whole run".format(*shard))
    return _Topic(lines, "; ".join(lines))


def _targets(report: Report) -> _Topic:
    whole, named = [], sorted(report.targets.items())
    for name, description in named:
        whole.append(f"target {name}: {description}")
        if name in _BLIND_SPOTS:
            whole.append(f"  cannot check {_BLIND_SPOTS[name]}")
    blind = ", ".join(name for name, _ in named if name in _BLIND_SPOTS)
    folded = "; ".join(f"target {name}: {description}" for name, description in named)
    return _Topic(whole, f"{folded}; nothing is timed on {blind}" if blind else folded)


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
        checked.append(f"values in {_count_of_tests(len(with_values))}")
    if any(each.kind == "comparison" for test in tests for each in test.findings):
        checked.append("paired timings")
    return checked


def _gone_baselines(summary: Summary) -> _Topic:
    fate = "dropped" if summary.dropped else "a full --padmm-update drops them"
    title = f"baselines of tests or checks that are gone ({fate}):"
    whole = [title, *_indented_list(summary.gone)] if summary.gone else []
    return _Topic(whole, f"{title} {len(summary.gone)}, which -v lists")


def _written_files(paths: list[str]) -> _Topic:
    if len(paths) < 2:
        return _folding_to_first([f"updated: {path}" for path in paths])
    folded = f"updated: {len(paths)} files in {os.path.commonpath(paths) or '.'}"
    return _Topic(["updated:", *_indented_list(paths)], folded)


def _folding_to_first(whole: list[str]) -> _Topic:
    return _Topic(whole, f"{''.join(whole[:1]).strip()} (-v shows {len(whole) - 1} more)")


def _indented_list(items: list[str]) -> Iterator[str]:
    yield from (f"  {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED} more"


def _count_of_tests(count: int) -> str:
    return "1 test" if count == 1 else f"{count} tests"


def _join_with_and(words: list[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
