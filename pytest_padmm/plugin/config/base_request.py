"""What a run with `--padmm-base` asks of the pytest that it starts at the base."""

from pathlib import Path
from typing import TypeVar

import msgspec

from ... import files

T = TypeVar("T")


class SharedSettings(msgspec.Struct):
    """The branch's options that the base takes over, since they decide tests' ids and results."""

    targets: list[str]
    nightly: bool
    watch: bool
    autotuner: str


class BaseRequest(msgspec.Struct):
    folder: str  # for the answer
    tree: str  # the user's working tree
    checkout: str
    files: dict[str, str]  # the modules to collect, each with its path
    tests: set[str]  # those to run, as `<module>::<test>`
    settings: SharedSettings


class Collection(msgspec.Struct):
    """The answer: what the base has in the requested modules."""

    ids: dict[str, str] = {}  # pytest's id for each test with checks, by `<module>::<test>`
    switched_off: set[str] = set()  # those of them that a mark always skips
    failed: dict[str, str] = {}  # the modules and folders that were not collected, each with why


def read(path: Path, kind: type[T]) -> T:
    return msgspec.json.decode(path.read_bytes(), type=kind)


def write(path: Path, content: object) -> None:
    files.save(path, files.as_json(content), "file")
