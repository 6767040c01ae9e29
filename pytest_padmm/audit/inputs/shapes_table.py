"""Read a table of shapes, as a spreadsheet or a person saves it."""

import csv
import difflib
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...errors import UsageError
from ...gate.schema.audits import AuditedMatmul
from ...rules.signature import Signature
from ..rows import undecided_row

MAX_BYTES, MAX_ROWS, MAX_ELEMENTS = 1 << 20, 1000, 1 << 40
_REQUIRED = ("m", "k", "n", "dtype")
_COLUMNS = (*_REQUIRED, "name", "batch", "count", "a_layout", "b_layout")
_NUMBERS = ("m", "k", "n", "batch", "count")
_SWALLOWED_ROW = re.compile(r"\n.*\d *[,;\t] *\d")
_DTYPES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
}
_LAYOUTS = {"contiguous": ("", "n", "row_major"), "transposed": ("t", "column_major", "col_major")}


def read(path: Path, note: Callable[[str], None]) -> list[AuditedMatmul]:
    """Read the table's rows. Equal matmuls become one row, with their counts added up."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        return _parse_rows(path.read_text(encoding="utf-8-sig"), path.name, note)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (OSError, ValueError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None


def _parse_rows(text: str, file: str, note: Callable[[str], None]) -> list[AuditedMatmul]:
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"row {line} holds a NUL: save the table as CSV UTF-8")
    header, separator, records = _find_header(text)
    for name in header:
        if name and header.count(name) > 1:
            raise ValueError(f"the column {name} stands twice")
        if name and name not in _COLUMNS:
            if close := difflib.get_close_matches(name, _COLUMNS[3:], n=2, cutoff=0.8):
                raise ValueError(f"the column {name!r} is unknown; is it {' or '.join(close)}?")
            note(f"the column {name!r} is not used")
    rows: dict[Signature, AuditedMatmul] = {}
    filled = [(n, cells) for n, cells in records if any(cells) and _words(cells) != header]
    width = min([len(header), *(len(cells) for _, cells in filled)])
    for number, cells in filled:
        try:
            if separator == ",":
                _refuse_split_numbers(header, cells, width)
            if any(cells[len(header) :]):
                raise ValueError(f"it has {len(cells)} cells, and the header {len(header)}")
            row = _parse_row(dict(zip(header, cells, strict=False)), f"{file}:{number}")
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None
        first = rows.get(row.signature, replace(row, count=0))
        rows[row.signature] = replace(first, count=first.count + row.count)
        if len(rows) > MAX_ROWS:
            raise ValueError(f"it has over {MAX_ROWS:,} distinct matmuls, which is the limit")
    if not rows:
        raise ValueError("it has no row below its header")
    return list(rows.values())


def _find_header(text: str) -> tuple[list[str], str, Iterator[tuple[int, list[str]]]]:
    """Find the first row that names m, k and n. Return it, its separator and the later records."""
    for separator in ",;\t":
        records = _records(text, separator)
        for number, cells in records:
            header = _words(cells)
            if {"m", "k", "n"} <= set(header):
                if "dtype" not in header:
                    raise ValueError(f"row {number}: the header has no column dtype")
                return header, separator, _check_quotes(records)
    raise ValueError("no row is a header with the columns m, k, n and dtype")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's cells, with the number of its first line."""
    reader = csv.reader(io.StringIO(text + "\n"), delimiter=separator, skipinitialspace=True)
    number = 1
    for cells in reader:
        yield number, [cell.strip(" \t") if "\n" in cell else cell.strip() for cell in cells]
        number = reader.line_num + 1


def _check_quotes(records: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Refuse an open quote, which would swallow the rows up to the next quote or the end."""
    for number, cells in records:
        for cell in cells:
            if cell.endswith("\n") or _SWALLOWED_ROW.search(cell):
                raise ValueError(f"row {number}: a quote is not closed")
        yield number, cells


def _refuse_split_numbers(header: list[str], cells: list[str], width: int) -> None:
    """Refuse an unquoted `50,257`, which reads as two cells and shifts the later ones."""
    pairs = zip(header, cells, cells[1:], strict=False)
    for index, (column, left, right) in enumerate(pairs):
        if column in _NUMBERS and re.fullmatch(r"[1-9]\d{0,2},\d{3}", f"{left},{right}"):
            joined = [*cells[:index], left + right, *cells[index + 2 :]]
            # A row that is valid both ways is ambiguous unless it has the table's width.
            sure = len(cells) == width <= len(header) and _is_row(header, cells)
            if right.startswith("0") or (not sure and _is_row(header, joined)):
                raise ValueError(f"is {left},{right} one number? Then write it as {left}{right}")


def _is_row(header: list[str], cells: list[str]) -> bool:
    try:
        _parse_row(dict(zip(header, cells, strict=False)), "")
    except ValueError:
        return False
    return True


def _parse_row(cells: Mapping[str, str], place: str) -> AuditedMatmul:
    m, k, n = (_number(cells, name) for name in "mkn")
    batch = _number(cells, "batch") if cells.get("batch") else 1
    if batch * math.prod(sorted((m, k, n))[1:]) > MAX_ELEMENTS:
        raise ValueError(f"a matrix has over {MAX_ELEMENTS:,} elements, which is the limit")
    left, right = (_one_of(cells, f"{side}_layout", _LAYOUTS) for side in "ab")
    dtype = _one_of(cells, "dtype", _DTYPES)
    # Inductor makes an mm of a batch of one.
    signature = Signature((m, k, n), dtype, (left, right), batch if batch > 1 else None)
    source = f"{place} {cells.get('name', '')}".strip()
    return undecided_row(signature, source, _number(cells, "count") if cells.get("count") else 1)


def _number(cells: Mapping[str, str], column: str) -> int:
    text = cells.get(column, "")
    if re.fullmatch(r"[0-9]{1,3}([.,][0-9]{3})+", text):
        raise ValueError(f"{column} is {text!r}, which may be a fraction: write digits alone")
    if not (found := re.fullmatch(r"0*([1-9][0-9]{0,17})([.,]0+)?", text)):
        raise ValueError(f"{column} is {text!r}, not a whole number from 1")
    return int(found[1])


def _one_of(cells: Mapping[str, str], column: str, spellings: Mapping[str, tuple[str, ...]]) -> Any:
    text = cells.get(column, "")
    for meaning, others in spellings.items():
        if _normalize(text).removeprefix("torch.") in (meaning, *others):
            return meaning
    raise ValueError(f"{column} is {text!r}, not one of {', '.join(spellings)}")


def _words(cells: list[str]) -> list[str]:
    return list(map(_normalize, cells))


def _normalize(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.lower())
