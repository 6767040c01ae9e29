"""Read and write one baseline file or report."""

import json
import os
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import BaselineError
from .records import FORMAT, BaselineFile

T = TypeVar("T")
MAX_BYTES = 64 << 20
_LIST_OF_NUMBERS = re.compile(r"\[\n\s*([-+.\deE,\s]+?)\n\s*\]")


def read(path: Path) -> BaselineFile | None:
    """The baseline file's content, or None if there is no such file."""
    return load(path, BaselineFile, FORMAT, "baseline") if os.path.lexists(path) else None


def write(path: Path, content: BaselineFile) -> None:
    save(path, encoded(content), "baseline")


def load(path: Path, kind: type[T], version: int, what: str) -> T:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        text = path.read_text(encoding="utf-8-sig")
        if re.search(r"^<{7}", text, re.MULTILINE):
            raise ValueError("it has merge conflict markers")
        data = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(data, dict) and data.get("format", version) != version:
            raise ValueError(
                f"it has format {data['format']!r}, not {version}; a newer pytest-padmm may read it"
            )
        return msgspec.convert(data, kind)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise BaselineError(f"cannot read the {what} {path}: {error}") from None


def encoded(content: object) -> str:
    text = json.dumps(msgspec.to_builtins(content), indent=2, sort_keys=True, allow_nan=False)
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def save(path: Path, text: str, what: str) -> None:
    """Replace the file in one step, so that a reader sees the old one or the new one."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BaselineError(f"cannot write the {what} {path}: {error}") from None


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise BaselineError(f"cannot remove the baseline {path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """JSON parsers keep the last of two equal keys, as a careless merge leaves them."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(k for k in keys if keys.count(k) > 1)!r} stands twice")
    return mapping
