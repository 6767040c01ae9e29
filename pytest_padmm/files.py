"""Read and write the JSON files that users store: baselines, reports, plans, audits and rates."""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from . import garbage_collector
from .errors import BaselineError

T = TypeVar("T")
MAX_BYTES = 64 << 20
_LIST_OF_NUMBERS = re.compile(r"\[\n\s*([-+.\deE,\s]+?)\n\s*\]")


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The base of stored records. An unknown field is refused, since an update would drop it."""


def load(
    path: Path,
    kind: type[T],
    version: int,
    what: str,
    limit: int = MAX_BYTES,
    upgrade: Callable[[Any], None] | None = None,
) -> T:
    """Read a file. `upgrade` brings the parsed JSON of an older release up to date, in place."""
    with reading(path, what, limit) as text:
        return converted(parse(text), kind, version, upgrade)


@contextlib.contextmanager
def reading(path: Path, what: str, limit: int = MAX_BYTES) -> Iterator[str]:
    """Yield a file's text, and name the file in any error that its content causes."""
    try:
        with garbage_collector.paused():
            _check_size(path.stat().st_size, limit)
            yield path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BaselineError(f"cannot read the {what} {path}: {error}") from None


def converted(
    data: object, kind: type[T], version: int, upgrade: Callable[[Any], None] | None = None
) -> T:
    """Turn a file's parsed JSON into its record."""
    if isinstance(data, dict) and data.get("format", version) != version:
        raise ValueError(
            f"it has format {data['format']!r}, not {version}; a newer pytest-padmm may read it"
        )
    if upgrade:
        # Data of the wrong shape is left for the conversion, which says what is wrong.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            upgrade(data)
    return msgspec.convert(data, kind)


def encoded(content: object) -> str:
    """Format JSON for readable diffs: sorted, with one value or list of numbers on a line."""
    text = msgspec.json.format(as_json(content, order="sorted"), indent=2).decode()
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def printable(text: str) -> str:
    """Escape NULs, and lone surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def as_json(content: object, **options: Any) -> bytes:
    try:
        return msgspec.json.encode(content, **options)
    except UnicodeEncodeError:
        return msgspec.json.encode(_all_printable(msgspec.to_builtins(content)), **options)


def _all_printable(data: object) -> object:
    if isinstance(data, dict):
        return {_all_printable(key): _all_printable(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return list(map(_all_printable, data))
    return printable(data) if isinstance(data, str) else data


def save(path: Path, content: str | bytes, what: str, limit: int | None = None) -> None:
    """Replace the file in one step, so that a reader sees the old one or the new one.

    A symbolic link stays, and the file that it points to is replaced.
    """
    data = printable(content).encode() if isinstance(content, str) else content
    try:
        if limit:
            _check_size(len(data), limit)
        real = Path(os.path.realpath(path))
        draft = real.with_name(f".{secrets.token_hex(8)}.draft")
        real.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        raise BaselineError(f"cannot write the {what} {path}: {error}") from None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers of a file waiting, with a lock file that is removed afterwards."""
    from filelock import FileLock

    real = Path(os.path.realpath(path))
    lock = real.with_name(f".{real.name}.lock")
    try:
        with FileLock(lock, mode=0o666):
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
    except OSError as error:
        raise BaselineError(f"cannot write the baseline {path}: {error}") from None


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise BaselineError(f"cannot remove the baseline {path}: {error}") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it has {size:,} bytes, and the limit is {limit:,}")


def parse(text: str) -> Any:
    """Parse JSON strictly. Raise `ValueError` with the cause."""
    with contextlib.suppress(msgspec.DecodeError):
        data = msgspec.json.decode(text)
        if msgspec.json.encode(data).count(b":") == text.count(":"):  # no key is repeated
            return data
    # The standard parser is slower, but lets us say what is wrong.
    if re.search(r"^<{7}", text, re.MULTILINE):
        raise ValueError("it has merge conflict markers")
    try:
        data = json.loads(
            text, object_pairs_hook=_refuse_repeated_keys, parse_constant=_refuse_constant
        )
        msgspec.json.encode(data)
        return data
    except UnicodeEncodeError as error:
        raise ValueError(f"the text {error.object!a} holds a lone surrogate") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is cut short or is no JSON: {error}") from None


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"it holds {constant}")


def _refuse_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Refuse the equal keys that a careless merge leaves. Parsers would keep only the last."""
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} stands twice")
        mapping[key] = value
    return mapping
