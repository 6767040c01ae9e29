"""Read and write one baseline file, in which a merge may have left conflicts."""

import contextlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from .. import files
from .schema import layout, upgrade
from .schema.baselines import FORMAT, BaselineFile, Entry

_CONFLICT = re.compile(
    r"^<{7,}.*\n(?P<ours>(?:.*\n)*?)"
    r"(?:\|{7,}.*\n(?:.*\n)*?)?"  # the merge base's lines, in git's diff3 style
    r"={7,}\n(?P<theirs>(?:.*\n)*?)>{7,}.*\n?",
    re.MULTILINE,
)
_MARKER = "\n<<<<<<<"


@dataclass
class Content:
    """A file's sound entries, and the text of each entry as it was read.

    A conflicted entry has only texts: one for each side, or one that mixes the lines of both.
    """

    file: BaselineFile
    texts: dict[str, list[str]] = field(default_factory=dict)

    @property
    def conflicts(self) -> list[str]:
        return sorted(self.texts.keys() - self.file.tests.keys())

    def checks_in_text(self, test: str) -> set[tuple[str, str]]:
        """Return the kind and the name of each check on any side of a test's conflict."""
        return {
            (kind, name)
            for text in self.texts.get(test, [])
            for kind, checks in json.loads(text).items()
            if isinstance(checks, dict) and kind != "versions"
            for name in checks
        }

    def every_entry(self) -> dict[str, Entry]:
        """Return all tests' entries. A conflicted one has only its rootdir."""
        roots = {test: json.loads(self.texts[test][0]).get("root") for test in self.conflicts}
        return self.file.tests | {test: Entry(root=root) for test, root in roots.items()}

    def put(self, test: str, entry: Entry) -> None:
        self.remove(test)
        self.file.tests[test] = entry

    def remove(self, test: str) -> None:
        self.file.tests.pop(test, None)
        self.texts.pop(test, None)


def has_markers(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return _MARKER.encode() in b"\n" + file.read(files.MAX_BYTES)
    return False


def read(path: Path) -> Content | None:
    """Read a baseline file, or return None if there is none."""
    if not os.path.lexists(path):
        return None
    with files.reading(path, "baseline") as text:
        if _MARKER not in f"\n{text}":
            with contextlib.suppress(layout.MixedEntry):
                file = _converted(files.parse(text))
                return Content(file, {test: [each] for test, each in _split(text)[1].items()})
        return _read_merged(text)


def write(path: Path, content: Content) -> None:
    """Write a file. An entry that was read keeps its text, and a conflict keeps its markers."""
    file = content.file
    tests = sorted(file.tests.keys() | content.texts.keys())
    entries = []
    for test in tests:
        texts = content.texts.get(test) or [layout.formatted(layout.packed(file.tests[test]), 2)]
        comma = "" if test == tests[-1] else ","
        sides = "=======\n".join(f"    {layout.one_line(test)}: {text}{comma}\n" for text in texts)
        entries.append(f"<<<<<<< ours\n{sides}>>>>>>> theirs\n" if len(texts) > 1 else sides)
    versions = json.loads(files.as_json(file.versions, order="sorted"))
    text = (
        f'{{\n  "format": {file.format},\n'
        f'  "module": {layout.one_line(file.module)},\n'
        f'  "tests": {{\n{"".join(entries)}  }},\n'
        f'  "versions": {layout.formatted(versions, 1)}\n}}\n'
    )
    files.save(path, text, "baseline", files.MAX_BYTES)


def _converted(data: Any) -> BaselineFile:
    return files.converted(data, BaselineFile, FORMAT, _unpack)


def _unpack(data: Any) -> None:
    for entry in data["tests"].values():
        layout.unpack(entry)
    upgrade.baseline_file(data)


def _split(text: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a file's JSON with no tests in it, and the text of each test's entry."""
    members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    tests = msgspec.json.decode(members.pop("tests", b"null"), type=dict[str, msgspec.Raw])
    header = {key: msgspec.json.decode(value) for key, value in members.items()}
    return header | {"tests": {}}, {test: bytes(each).decode() for test, each in tests.items()}


def _read_merged(text: str) -> Content:
    """Keep each entry that both sides agree on, or that only one has. The rest are conflicts."""
    try:
        (header, ours), (_, theirs) = (
            _split(_CONFLICT.sub(rf"\g<{side}>", text)) for side in ("ours", "theirs")
        )
        if not all(each.startswith("{") for each in (*ours.values(), *theirs.values())):
            raise ValueError("an entry is no object")
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(
            f"it has merge conflicts, and one side alone is no baseline ({error}); take one "
            "branch's file with git checkout --ours or --theirs, then run --padmm-update"
        ) from None
    content = Content(_converted(header))
    for test in ours | theirs:
        texts = list(dict.fromkeys(side[test] for side in (ours, theirs) if test in side))
        first, last = _sound_entry(header, texts[0]), _sound_entry(header, texts[-1])
        if first and last and replace(first, totals=last.totals) == last:
            content.file.tests[test], texts = first, texts[:1]
        content.texts[test] = texts
    return content


def _sound_entry(header: dict[str, Any], text: str) -> Entry | None:
    """Return an entry, or None if the lines of two runs are mixed in it."""
    try:
        return _converted(header | {"tests": {"": files.parse(text)}}).tests[""]
    except (ValueError, msgspec.ValidationError):
        return None
