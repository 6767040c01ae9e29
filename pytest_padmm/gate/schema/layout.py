"""Lay a test's entry out for review: a line for each kernel, matmul, buffer and stall.

A cost starts with its totals. Its order names each kernel by a digest of the kernel itself, and its
lines end where their own words say, so a change to one kernel leaves all other lines alone.
"""

import functools
import hashlib
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ... import files
from ...cost.order import RUNS_KERNEL
from .baselines import Entry

Json = dict[str, Any]
_FIRST_KEYS = ("id", "module", "op", "shape", "dtype")  # of a record on one line
_ID_DIGITS, _WORDS_ON_A_LINE = 4, 16  # the latter on average
_BY_INDEX = re.compile(rf"\b({'|'.join(RUNS_KERNEL)}):(\d+)")
_BY_ID = re.compile(r"(\w+:)?(#\w+)")
_USUAL_EVENT = "launch:"  # which is left out
_fields = functools.cache(msgspec.structs.fields)


class MixedEntry(ValueError):
    """A cost's kernels and its order are of different runs, as after a merge line by line."""


def packed(entry: Entry) -> Json:
    """Return an entry as a file holds it."""
    data: Json = json.loads(files.as_json(_without_defaults(entry), order="sorted"))
    data.pop("totals", None)
    for name, cost in data.get("cost", {}).items():
        counts = cost.pop("counts")
        ids = list(_ids(counts["kernels"]))
        for kernel, id_ in zip(counts["kernels"], ids, strict=True):
            kernel["id"] = id_
        if order := counts.get("order"):
            counts["order"] = list(_lines(_with_ids(order, ids).split()))
        totals = {"totals": entry.totals[name]} if name in entry.totals else {}
        data["cost"][name] = {**totals, **cost, "counts": counts}
    return data


def unpack(entry: Json) -> None:
    """Undo `packed`, in place. An entry of an older release is left as it is."""
    for name, cost in entry.get("cost", {}).items():
        if "totals" in cost:
            entry.setdefault("totals", {})[name] = cost.pop("totals")
        counts = cost["counts"]
        ids = [kernel.pop("id") for kernel in counts["kernels"] if "id" in kernel]
        if isinstance(counts.get("order"), list):
            counts["order"] = _with_indices(" ".join(counts["order"]), ids)


def _without_defaults(value: Any) -> Any:
    """Turn records into dicts. msgspec would keep a default that is a copy, as after pickling."""
    if isinstance(value, msgspec.Struct):
        return {
            field.encode_name: _without_defaults(each)
            for field in _fields(type(value))
            if (each := getattr(value, field.name)) != _default(field)
        }
    if isinstance(value, dict):
        return {key: _without_defaults(each) for key, each in value.items()}
    return list(map(_without_defaults, value)) if isinstance(value, (list, tuple)) else value


def _default(field: msgspec.structs.FieldInfo) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _ids(kernels: list[Json]) -> Iterator[str]:
    taken: set[str] = set()
    for kernel in kernels:
        digest = json.dumps({key: value for key, value in kernel.items() if key != "calls"})
        for attempt in itertools.count():
            digest = hashlib.sha256(digest.encode()).hexdigest()
            if (id_ := f"#{digest[: _ID_DIGITS + attempt]}") not in taken:
                break
        taken.add(id_)
        yield id_


def _with_ids(order: str, ids: list[str]) -> str:
    def named(found: re.Match[str]) -> str:
        return f"{found[1]}:{ids[int(found[2])]}".removeprefix(_USUAL_EVENT)

    return _BY_INDEX.sub(named, order)


def _with_indices(order: str, ids: list[str]) -> str:
    indices = {id_: index for index, id_ in enumerate(ids)}
    if len(indices) < len(ids) or any(id_ not in indices for _, id_ in _BY_ID.findall(order)):
        raise MixedEntry
    return _BY_ID.sub(lambda found: f"{found[1] or _USUAL_EVENT}{indices[found[2]]}", order)


def _lines(words: list[str]) -> Iterator[str]:
    start = 0
    for end in range(2, len(words)):
        if zlib.crc32(" ".join(words[end - 2 : end]).encode()) % _WORDS_ON_A_LINE == 0:
            yield " ".join(words[start:end])
            start = end
    yield " ".join(words[start:])


def formatted(value: Any, depth: int, key: str = "") -> str:
    """Format JSON that stands under `key`, `depth` levels into a file."""
    if isinstance(value, dict) and value and key != "totals":
        items = (f"{one_line(k)}: {formatted(each, depth + 1, k)}" for k, each in value.items())
        return _block("{}", items, depth)
    if isinstance(value, list) and value and isinstance(value[0], (dict, str)):
        return _block("[]", (_item(each, depth + 1) for each in value), depth)
    return one_line(value)


def _item(value: Any, depth: int) -> str:
    if not isinstance(value, dict):
        return one_line(value)
    if "kernels_us" in value:  # a latency is too long for a line
        return formatted(value, depth)
    return one_line({key: value[key] for key in _FIRST_KEYS if key in value} | value)


def _block(brackets: str, items: Iterable[str], depth: int) -> str:
    body = ",\n".join("  " * (depth + 1) + each for each in items)
    return f"{brackets[0]}\n{body}\n{'  ' * depth}{brackets[1]}"


def one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
