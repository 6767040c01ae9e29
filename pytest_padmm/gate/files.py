"""Read and write one baseline file."""

import json
import os
import re
from pathlib import Path

import msgspec

from ..errors import BaselineError
from .records import FORMAT, BaselineFile

MAX_BYTES = 64 << 20
_LIST_OF_NUMBERS = re.compile(r"\[\n\s*([-+.\deE,\s]+?)\n\s*\]")


def read(path: Path) -> BaselineFile | None:
    """The file's content, or None if there is no such file."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        text = path.read_text(encoding="utf-8-sig")
        if re.search(r"^<{7}", text, re.MULTILINE):
            raise ValueError("it has merge conflict markers")
        data = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(data, dict) and data.get("format", FORMAT) != FORMAT:
            raise ValueError(
                f"it has format {data['format']!r}, not {FORMAT}; a newer pytest-padmm may read it"
            )
        return msgspec.convert(data, BaselineFile)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise BaselineError(f"cannot read the baseline {path}: {error}") from None


def write(path: Path, content: BaselineFile) -> None:
    """Replace the file in one step, so that a reader sees the old one or the new one."""
    text = json.dumps(msgspec.to_builtins(content), indent=2, sort_keys=True, allow_nan=False)
    text = _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())}]", text)
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BaselineError(f"cannot write the baseline {path}: {error}") from None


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
