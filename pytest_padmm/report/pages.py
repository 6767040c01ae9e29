"""Write a report as JSON, as Markdown or as one HTML page."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2

from .. import files
from ..gate.schema import reports
from ..gate.schema.reports import Report
from . import items, terminal, timelines
from .findings.cost_text import duration

# GitHub takes 65,536 characters in a comment, and 1 MiB in a step's summary.
_MOST_BYTES, _MOST_OF_ONE_TEXT = 65_000, 6_000
_MOST_PLOTS = 40
_MOST_BARS, _BAR_WIDTH = 8, 40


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
    head = {"headline": items.headline(report), "totals": "\n".join(terminal.totals(report))}
    room = _MOST_BYTES - _size(page.render(head, sections=[], more=len(shown)))
    sections = []
    for item in shown:
        section = template("item.md").render(item=item)
        room -= _size(section)
        if room < 0:
            break
        sections.append(section)
    return page.render(head, sections=sections, more=len(shown) - len(sections))


def _size(text: str) -> int:
    return len(files.printable(text).encode())


def html(report: Report) -> str:
    from . import plots

    shown = items.worst_first(report)
    latencies = [(item, change) for item in shown for change in item.latencies][:_MOST_PLOTS]
    costs = [(item, change) for item in shown for change in item.costs][:_MOST_PLOTS]
    return template("report.html").render(
        report=report,
        headline=items.headline(report),
        totals="\n".join(terminal.totals(report)),
        items=shown,
        overview=plots.intervals(latencies) if latencies else None,
        plots={(item.name, change.name): plots.distributions(change) for item, change in latencies},
        timelines={
            (item.name, change.name): plots.timelines(change.timelines)
            for item, change in costs
            if change.timelines
        },
        charts={(item.name, change.name): plots.modules(change) for item, change in costs},
    )


def _text_chart(change: items.CostChange) -> str:
    """Draw the chart by module as text, since a comment cannot hold an image."""
    rows = change.largest(_MOST_BARS)
    most = max((max(times) for times in rows.values()), default=0) or 1
    end_us = max((bar.end_us for bars in change.timelines.values() for bar in bars), default=0)
    lines: list[str] = []
    for side, bars in change.timelines.items():
        title, *tracks = timelines.text_timeline(bars, end_us)
        lines += [side if lines else f"{title}\n{side}", *tracks]
    lines.append("estimated, by module")
    for module, times in rows.items():
        lines.append(module)
        for label, time in zip(("baseline", "now"), times, strict=True):
            bar = "#" * round(_BAR_WIDTH * time / most)
            lines.append(f"  {label:8} {duration(time):>9} {bar}".rstrip())
    return "\n".join(lines)


def fenced(text: str, language: str = "text", most: int = _MOST_OF_ONE_TEXT) -> str:
    """Put text in a code block, with a fence longer than any run of backticks inside it."""
    if len(text) > most:
        text = text[:most] + "\n[cut]"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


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
    environment.filters |= {"fenced": fenced, "text_chart": _text_chart}
    return environment
