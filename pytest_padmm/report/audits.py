"""An audit in the terminal and in the three report formats: the answer, then the tables."""

import collections
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from .. import files
from ..gate.schema.audits import AuditedMatmul, Findings, Tried
from ..gate.schema.baselines import Dims
from . import audit_steps, pages
from .audit_steps import AuditTable
from .findings.cost_text import duration
from .findings.padding_text import growth, microseconds

_MOST_IN_MARKDOWN = 30_000  # characters of the summary, and of the tables
_MOST_ROWS_IN_A_TERMINAL = 12


def lines(findings: Findings) -> Iterator[str]:
    yield from _answer(findings)
    for grid in _grids(findings, _MOST_ROWS_IN_A_TERMINAL):
        yield from (grid, "")
    yield from _remarks(findings)


def write(path: Path, findings: Findings) -> None:
    match path.suffix.lower():
        case ".json":
            text = files.encoded(findings)
        case ".md":
            summary = "\n".join([*_answer(findings), *_remarks(findings)])
            parts = [summary, "\n\n".join(_grids(findings))]
            blocks = (pages.fenced(part, most=_MOST_IN_MARKDOWN) for part in parts if part)
            text = "\n\n".join(["## padmm audit", *blocks]) + "\n"
        case _:
            text = pages.template("audit.html").render(
                findings=findings,
                words=audit_steps,
                tables=_tables(findings),
                remarks=list(_remarks(findings)),
            )
    files.save(path, text, "report")


def _answer(findings: Findings) -> Iterator[str]:
    yield from filter(None, [findings.subject])
    for step in findings.steps:
        yield from audit_steps.answer(step)
    for step in findings.steps:
        yield from audit_steps.details(step, named=len(findings.steps) > 1)


def _tables(findings: Findings) -> list[AuditTable]:
    header = ["matmul", "source", "per step", "Inductor"]
    if findings.gpu:
        header += ["time", "best plan", "regret", "gain per step"]
    elif findings.steps:
        is_traced = findings.steps[0].basis == "traced"
        header += ["traced time" if is_traced else "estimated time", "estimated loss"]
    rows = [_row(each)[: len(header)] for each in findings.matmuls]
    tables = (AuditTable("Misaligned matmuls", header, rows), audit_steps.layers(findings))
    return [each for each in tables if each.rows]


def _grids(findings: Findings, most: int | None = None) -> Iterator[str]:
    """A timed audit keeps all its rows, since it took minutes."""
    for _, header, rows in _tables(findings):
        shown = rows if findings.gpu else rows[:most]
        more = f"\nand {len(rows) - len(shown)} more, which --report lists" * (shown != rows)
        yield tabulate(shown, header, disable_numparse=True) + more


def _row(row: AuditedMatmul) -> list[str]:
    decided = "not asked" if row.padding is None else f"{_plan(row, row.padding)}, {row.reason}"
    if row.likely_padded:
        decided = "likely padded, " + (row.reason or "not asked")
    source = " ".join(row.source.rpartition("site-packages/")[2].split())
    source += ", backward" * (row.phase == "backward")
    cells = [f"{row.op} {_name(row)}", source, str(row.count), decided]
    if row.step_us is not None:
        return [*cells, duration(row.step_us), duration(row.wasted_us) if row.wasted_us else ""]
    timings = (*(each.timed for each in (row.best, *row.tried) if each), row.aligned)
    times = [each.default_us for each in timings if each]
    if not (row.interval and times):
        why = row.skipped or "no other was timed" * (row.seconds is not None)
        return [*cells, "", why, "", ""]
    best = "as it is"
    if row.best:
        best = _tried(row, row.best)
        if span := row.range:
            best += f", for {span.size.upper()} from {span.low} to {span.high}"
    regret = "{:.2f}x [{:.2f}, {:.2f}]".format(row.regret or 1, *row.interval)
    gain = microseconds(row.gain_us) + ", dropped" * row.dropped if row.best else ""
    return [*cells, microseconds(times[0]), best, regret, gain]


def _remarks(findings: Findings) -> Iterator[str]:
    where = f"; {findings.gpu or 'no GPU, so nothing was timed'}, torch {findings.torch}"
    counts = f"{len(findings.matmuls)} misaligned matmuls and {findings.others} others"
    yield counts + where * bool(findings.torch)
    if findings.layers and not any(each.refused for each in findings.layers):
        yield "fp8, int8 and grouped kernels take every layer"
    notes = (*findings.notes, *(note for step in findings.steps for note in step.notes))
    yield from (f"note: {note}" for note in dict.fromkeys(notes))
    if any(row.dropped for row in findings.matmuls):
        yield "dropped: it did not measurably help the whole model, so the plan leaves it out"
    if findings.unsettled:
        yield f"there is no plan, since the whole model could not be timed: {findings.unsettled}"
    if step := findings.step:
        times = (microseconds(step.default_us / by) for by in (1, step.speedup))
        yield "the whole model: {} -> {} with the plan, {:.2f}x as fast [{:.2f}, {:.2f}]".format(
            *times, step.speedup, *step.interval
        )
    if not findings.steps:
        yield from _advice(findings)
    for row in findings.matmuls:
        for each in row.tried:
            if each.skipped:
                yield f"skipped {_tried(row, each)} for {_name(row)}: {each.skipped}"


def _advice(findings: Findings) -> Iterator[str]:
    """A size such as a vocabulary runs through several matmuls."""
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


def _name(row: AuditedMatmul) -> str:
    return str(row.signature)


def _tried(row: AuditedMatmul, plan: Tried) -> str:
    if plan.form == "padded":
        return _plan(row, plan.padding) + ", row by row" * (not plan.own_layout)
    return {"template": "a Triton template"}.get(plan.form, plan.form)


def _plan(row: AuditedMatmul, padding: Dims) -> str:
    return growth(row.shape, padding) or "not padded"
