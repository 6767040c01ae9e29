"""An audit as a table, in the terminal and in the three report formats."""

import collections
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from ..gate.compare.padding_text import growth, microseconds
from ..gate.schema import files
from ..gate.schema.audits import Audited, Findings
from ..gate.schema.baselines import Dims
from . import pages

_MOST_IN_MARKDOWN = 30_000  # characters of the summary, and of the table


def lines(findings: Findings) -> Iterator[str]:
    if findings.matmuls:
        yield _grid(findings)
        yield ""
    yield from _remarks(findings)


def write(path: Path, findings: Findings) -> None:
    match path.suffix.lower():
        case ".json":
            text = files.encoded(findings)
        case ".md":
            parts = ["\n".join(_remarks(findings)), _grid(findings)]
            blocks = (pages.fenced(part, most=_MOST_IN_MARKDOWN) for part in parts if part)
            text = "\n\n".join(["## padmm audit", *blocks]) + "\n"
        case _:
            header, rows = _table(findings)
            template = pages.template("audit.html")
            text = template.render(header=header, rows=rows, remarks=list(_remarks(findings)))
    files.save(path, text, "report")


def _grid(findings: Findings) -> str:
    header, rows = _table(findings)
    return tabulate(rows, header, disable_numparse=True) if rows else ""


def _table(findings: Findings) -> tuple[list[str], list[list[str]]]:
    header = ["matmul", "source", "per step", "Inductor"]
    header += ["time", "best plan", "regret", "gain per step"] * bool(findings.gpu)
    return header, [_row(each)[: len(header)] for each in findings.matmuls]


def _row(row: Audited) -> list[str]:
    decided = "not asked" if row.padding is None else f"{_plan(row, row.padding)}, {row.reason}"
    source = " ".join(row.source.rpartition("site-packages/")[2].split())
    source += ", backward" * (row.phase == "backward")
    cells = [f"{row.op} {_name(row)}", source, str(row.count), decided]
    times = [each.timed.default_us for each in (row.best, *row.tried) if each and each.timed]
    if not (row.interval and times):
        return [*cells, "", row.skipped or "no other was timed", "", ""]
    best = "as it is"
    if row.best:
        best = _plan(row, row.best.padding) + ", row by row" * (not row.best.own_layout)
    regret = "{:.2f}x [{:.2f}, {:.2f}]".format(row.regret or 1, *row.interval)
    gain = microseconds(row.gain_us) + ", dropped" * row.dropped if row.best else ""
    return [*cells, microseconds(times[0]), best, regret, gain]


def _remarks(findings: Findings) -> Iterator[str]:
    where = f"{findings.gpu or 'no GPU, so nothing was timed'}, torch {findings.torch}"
    yield f"{len(findings.matmuls)} misaligned matmuls and {findings.others} others; {where}"
    if any(row.dropped for row in findings.matmuls):
        yield "dropped: it did not measurably help the whole model, so the plan leaves it out"
    if findings.unsettled:
        yield f"there is no plan, since the whole model could not be timed: {findings.unsettled}"
    if step := findings.step:
        times = (microseconds(step.default_us / by) for by in (1, step.speedup))
        yield "the whole model: {} -> {} with the plan, {:.2f}x as fast [{:.2f}, {:.2f}]".format(
            *times, step.speedup, *step.interval
        )
    yield from _advice(findings)
    for row in findings.matmuls:
        for each in row.tried:
            if each.skipped:
                yield f"skipped {_plan(row, each.padding)} for {_name(row)}: {each.skipped}"


def _advice(findings: Findings) -> Iterator[str]:
    """A size such as a vocabulary runs through several matmuls."""
    groups = collections.defaultdict(list)
    for row in findings.matmuls:
        pairs = zip(row.shape, row.aligned_shape, strict=True)
        groups[tuple(sorted({(was, size) for was, size in pairs if was != size}))].append(row)
    savings = {
        sizes: sum(row.count * row.aligned.gain_us for row in rows if row.aligned)
        for sizes, rows in groups.items()
    }
    for sizes, saving in sorted(savings.items(), key=lambda pair: -pair[1]):
        change = " and ".join(f"{size} in place of {was}" for was, size in sizes)
        if not findings.gpu:
            yield f"advice: a size of {change} would align {len(groups[sizes])} of them"
        elif saving > 0:
            yield f"advice: a size of {change} saves {microseconds(saving)} a step, with no plan"


def _name(row: Audited) -> str:
    return str(row.signature)


def _plan(row: Audited, padding: Dims) -> str:
    return growth(row.shape, padding) or "not padded"
