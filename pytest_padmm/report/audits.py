"""Write an audit for the terminal or as a report file: each step's result, then the tables."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from .. import files
from ..gate.schema.audits import AuditedMatmul, Findings, Tried
from . import audit_steps, markup, pages
from .findings.cost_text import duration
from .findings.padding_text import describe_padding, microseconds

_MOST_IN_MARKDOWN = 30_000  # characters of the summary, and of the tables
_MOST_ROWS_IN_A_TERMINAL = 12
_KERNELS = ("16-bit", "fp8", "int8", "grouped")


class _AuditTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def lines(findings: Findings) -> Iterator[str]:
    yield from _steps(findings)
    for table in _text_tables(findings, _MOST_ROWS_IN_A_TERMINAL):
        yield from (table, "")
    yield from _remarks(findings)


def write(path: Path, findings: Findings) -> None:
    match path.suffix.lower():
        case ".json":
            text = files.encoded(findings)
        case ".md":
            summary = "\n".join([*_steps(findings), *_remarks(findings)])
            parts = [summary, "\n\n".join(_text_tables(findings))]
            blocks = (markup.fenced(part, most=_MOST_IN_MARKDOWN) for part in parts if part)
            text = "\n\n".join(["## padmm audit", *blocks]) + "\n"
        case _:
            from . import plots  # which loads Matplotlib

            text = pages.template("audit.html").render(
                findings=findings,
                words=audit_steps,
                draw=plots.timelines,
                duration=duration,
                tables=_tables(findings),
                remarks=list(_remarks(findings)),
            )
    files.save(path, text, "report")


def _steps(findings: Findings) -> Iterator[str]:
    if findings.subject:
        yield findings.subject
    for step in findings.steps:
        yield from audit_steps.summary(step)
    for step in findings.steps:
        yield from audit_steps.details(step, with_name=len(findings.steps) > 1)


def _tables(findings: Findings) -> list[_AuditTable]:
    header = ["matmul", "source", "per step", "Inductor"]
    if findings.gpu:
        header += ["time", "best plan", "regret", "gain per step"]
    elif findings.steps:
        is_traced = findings.steps[0].basis == "traced"
        header += ["traced time" if is_traced else "estimated time", "estimated loss"]
    rows = [[*_matmul_cells(each), *_time_cells(each)][: len(header)] for each in findings.matmuls]
    tables = (_AuditTable("Misaligned matmuls", header, rows), _layer_table(findings))
    return [each for each in tables if each.rows]


def _text_tables(findings: Findings, most_rows: int | None = None) -> Iterator[str]:
    """Format the tables as text. A timed audit keeps all its rows, since it took minutes."""
    for _, header, rows in _tables(findings):
        shown = rows if findings.gpu else rows[:most_rows]
        text = tabulate(shown, header, disable_numparse=True)
        more = len(rows) - len(shown)
        yield f"{text}\nand {more} more, which --report lists" if more else text


def _layer_table(findings: Findings) -> _AuditTable:
    """List the layers that some kernel refuses, or every layer under tensor parallelism."""
    is_split = findings.shards > 1
    header = ["layer", "count", "in x out"]
    if is_split:
        header.append(f"on each of {findings.shards}")
    rows = []
    for layer in (each for each in findings.layers if each.refused or is_split):
        row = [layer.name or "(the model)", str(layer.count), "{} x {}".format(*layer.features)]
        if is_split:
            row.append("{} x {}".format(*layer.shard))
        for kernel in _KERNELS:
            pairs = zip(layer.features, layer.refused.get(kernel, layer.features), strict=True)
            sizes = " and ".join(dict.fromkeys(str(new) for old, new in pairs if new != old))
            problem = "slow" if kernel == "16-bit" else "refused"
            row.append(f"{problem}: use {sizes}" if sizes else "ok")
        rows.append(row)
    return _AuditTable("Layers, and the kernels that take them", [*header, *_KERNELS], rows)


def _matmul_cells(row: AuditedMatmul) -> list[str]:
    if row.likely_padded:
        decision = f"likely padded, {row.reason or 'not asked'}"
    elif row.padding is None:
        decision = "not asked"
    else:
        decision = f"{describe_padding(row.shape, row.padding)}, {row.reason}"
    source = " ".join(row.source.rpartition("site-packages/")[2].split())
    if row.phase == "backward":
        source = f"{source}, backward" if source else "backward"
    return [f"{row.op} {row.signature}", source, str(row.count), decision]


def _time_cells(row: AuditedMatmul) -> list[str]:
    if row.step_us is not None:
        return [duration(row.step_us), duration(row.wasted_us) if row.wasted_us else ""]
    timings = (*(each.timed for each in (row.best, *row.tried) if each), row.aligned)
    timing = next(filter(None, timings), None)
    if not (row.interval and timing):
        untimed = "" if row.seconds is None else "no other was timed"
        return ["", row.skipped or untimed, "", ""]
    time = microseconds(timing.default_us)
    regret = "{:.2f}x [{:.2f}, {:.2f}]".format(row.regret or 1, *row.interval)
    if not row.best:
        return [time, "as it is", regret, ""]
    best, gain = _treatment(row, row.best), microseconds(row.gain_us)
    if row.range:
        best += f", for {row.range.size.upper()} from {row.range.low} to {row.range.high}"
    return [time, best, regret, f"{gain}, dropped" if row.dropped else gain]


def _remarks(findings: Findings) -> Iterator[str]:
    where = f"; {findings.gpu or 'no GPU, so nothing was timed'}, torch {findings.torch}"
    counts = f"{len(findings.matmuls)} misaligned matmuls and {findings.others} others"
    if findings.steps and findings.torch and not (findings.matmuls or findings.others):
        counts = "no matmul is compiled"
    yield counts + where if findings.torch else counts
    if findings.layers and not any(each.refused for each in findings.layers):
        is_partial = any(map(audit_steps.is_partly_audited, findings.steps))
        seen = " that the trace shows" if is_partial else ""
        yield f"fp8, int8 and grouped kernels take every layer{seen}"
    notes = (*findings.notes, *(note for step in findings.steps for note in step.notes))
    yield from (f"note: {note}" for note in dict.fromkeys(notes))
    if any(row.dropped for row in findings.matmuls):
        yield "dropped: it did not measurably help the whole model, so the plan leaves it out"
    if findings.unsettled:
        yield f"there is no plan, since the whole model could not be timed: {findings.unsettled}"
    if step := findings.step:
        times = microseconds(step.default_us), microseconds(step.default_us / step.speedup)
        yield "the whole model: {} -> {} with the plan, {:.2f}x as fast [{:.2f}, {:.2f}]".format(
            *times, step.speedup, *step.interval
        )
    if not findings.steps:
        yield from _advice(findings)
    for row in findings.matmuls:
        for each in row.tried:
            if each.skipped:
                yield f"skipped {_treatment(row, each)} for {row.signature}: {each.skipped}"


def _advice(findings: Findings) -> Iterator[str]:
    """Suggest aligned sizes, each once, since a size such as a vocabulary is in many matmuls."""
    groups = collections.defaultdict(list)
    # The rows of a row-major left operand count tokens, which are not the user's to change.
    tokens = {row.shape[0] for row in findings.matmuls if row.layouts[0] == "contiguous"}
    for row in findings.matmuls:
        pairs = zip(row.shape, row.aligned_shape, strict=True)
        if sizes := {(was, size) for was, size in pairs if was != size and was not in tokens}:
            groups[tuple(sorted(sizes))].append(row)
    savings = {
        key: sum(row.count * row.aligned.gain_us for row in rows if row.aligned)
        for key, rows in groups.items()
    }
    for key, saving in sorted(savings.items(), key=lambda pair: -pair[1]):
        change = " and ".join(f"{size} in place of {was}" for was, size in key)
        if not findings.gpu:
            yield f"advice: a size of {change} would align {len(groups[key])} of them"
        elif saving > 0:
            yield f"advice: a size of {change} saves {microseconds(saving)} a step, with no plan"


def _treatment(row: AuditedMatmul, tried: Tried) -> str:
    if tried.form == "padded":
        padding = describe_padding(row.shape, tried.padding)
        return padding if tried.own_layout else f"{padding}, row by row"
    return "a Triton template" if tried.form == "template" else tried.form
