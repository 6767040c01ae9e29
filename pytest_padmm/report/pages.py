"""Write a report as JSON, as Markdown or as one HTML page."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from .. import files
from ..gate.schema import reports
from ..gate.schema.reports import Report
from . import items, markup, run_notes, table, timelines
from .changes import CostChange, LatencyChange
from .findings.cost_text import duration

# GitHub takes 65,536 characters in a comment, and 1 MiB in a step's summary.
_MOST_BYTES = 65_000
_MOST_PLOTS = 40
_MOST_ROWS_IN_MARKDOWN, _MOST_ROWS_IN_HTML, _MOST_NOTES = 40, 500, 40


def publish(report: Report, paths: Iterable[Path]) -> None:
    """Write the report to each file, and to the summary of a GitHub step."""
    for path in paths:
        suffix = path.suffix.lower()
        if suffix == ".json":
            reports.write(path, report)
        else:
            files.save(path, markdown(report) if suffix == ".md" else html(report), "report")
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(files.printable(markdown(report)))


def markdown(report: Report) -> str:
    """Render the report, leaving out tests from the end until it fits a comment."""
    page, shown = template("report.md"), items.worst_first(report)
    head = _head(report, shown, _MOST_ROWS_IN_MARKDOWN)
    room = _MOST_BYTES - _size(page.render(head, sections=[], more=len(shown)))
    while room < 0:  # the names or the notes are very long
        head |= {name: head[name][: len(head[name]) // 2] for name in ("rows", "warnings", "notes")}
        room = _MOST_BYTES - _size(page.render(head, sections=[], more=len(shown)))
    sections = []
    for item in shown:
        section = template("item.md").render(head, item=item)
        room -= _size(section)
        if room < 0:
            break
        sections.append(section)
    return page.render(head, sections=sections, more=len(shown) - len(sections))


def _head(report: Report, shown: list[items.Item], most_rows: int) -> dict[str, Any]:
    """Return what both pages have: the table, and the notes on the run."""
    rows = table.rows(report, [item.name for item in shown])
    return {
        "headline": items.headline(report),
        "rows": rows[:most_rows],
        "hidden_rows": rows[most_rows:],
        "verdicts": {row.test: row.verdict for row in reversed(rows)},
        "caption": _caption(report, rows[:most_rows]),
        "warnings": markup.notes(run_notes.warnings(report))[:_MOST_NOTES],
        "notes": markup.notes(run_notes.remarks(report))[:_MOST_NOTES],
    }


def _caption(report: Report, rows: list[table.TableRow]) -> str:
    sentences = []
    if report.base:
        base = report.base
        sentences.append(f"Against {base.commit[:7]}, the merge base with {base.revision}.")
    rates = [row.change.rates for row in rows if isinstance(row.change, CostChange)]
    if gpus := sorted({e.gpu if e.calibrated else f"{e.gpu} (uncalibrated)" for e in rates}):
        is_mixed = any(isinstance(row.change, LatencyChange) for row in rows)
        subject = "Figures that are not measured" if is_mixed else "Times and memory"
        sentences.append(f"{subject} are estimates for the {' and the '.join(gpus)}.")
    return " ".join(sentences)


def _size(text: str) -> int:
    return len(files.printable(text).encode())


def html(report: Report) -> str:
    from . import plots

    shown = items.worst_first(report)
    latencies = [(item, change) for item in shown for change in item.latencies][:_MOST_PLOTS]
    costs = [(item, change) for item in shown for change in item.costs][:_MOST_PLOTS]
    return template("report.html").render(
        _head(report, shown, _MOST_ROWS_IN_HTML),
        report=report,
        items=shown,
        overview=plots.intervals(latencies) if latencies else None,
        plots={(item.name, change.name): plots.distributions(change) for item, change in latencies},
        timelines={
            (item.name, change.name, change.side): plots.timelines(change.timelines)
            for item, change in costs
            if change.timelines
        },
        charts={(item.name, each.name, each.side): plots.modules(each) for item, each in costs},
    )


def _text_timelines(change: CostChange) -> str:
    """Draw the timelines as text, since a comment cannot hold an image."""
    end_us = max((bar.end_us for bars in change.timelines.values() for bar in bars), default=0)
    lines: list[str] = []
    for side, bars in change.timelines.items():
        title, *tracks = timelines.text_timeline(bars, end_us)
        lines += [side if lines else f"{title}\n{side}", *tracks]
    return "\n".join(lines)


def _sentence(text: str) -> str:
    """Start with a capital, unless the first word is a name."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+[ ,]", text) else text


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "fenced": markup.fenced,
        "md": markup.markdown_text,
        "md_code": markup.markdown_code,
        "cell": markup.markdown_cell,
        "text": markup.html_text,
        "sentence": _sentence,
        "duration": duration,
        "text_timelines": _text_timelines,
        "count_verdicts": table.count_verdicts,
    }
    return environment
