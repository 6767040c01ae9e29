"""Find the packages that a script imports, by reading it and the repository's modules."""

import ast
import collections
import contextlib
import importlib.metadata
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name


@dataclass
class Imports:
    installed: set[str] = field(default_factory=set)  # the names of distributions
    missing: set[str] = field(default_factory=set)  # modules that nothing here provides


def find(scripts: Iterable[Path], own_folders: list[Path]) -> Imports:
    """Follow imports from some files. `own_folders` are where the repository's modules lie."""
    providers = importlib.metadata.packages_distributions()
    found, waiting = Imports(), collections.deque(scripts)
    seen = set(waiting)
    while waiting:
        path = waiting.popleft()
        for level, name in _imported(path):
            top = name.partition(".")[0]
            if not level and top in sys.stdlib_module_names:
                continue
            folders = [path.parents[level - 1]] if level else own_folders
            if own := {file for folder in folders for file in _files_of(name, folder)}:
                waiting += own - seen
                seen |= own
            elif level:
                continue
            elif top in providers:
                found.installed.update(map(canonicalize_name, providers[top]))
            elif not any((folder / top).is_dir() for folder in folders):
                found.missing.add(top)
    return found


def _imported(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each module that a file may import, after the number of its leading dots."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((0, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
                prefix = f"{node.module}." if node.module else ""
                yield from ((node.level, prefix + alias.name) for alias in node.names)


def _files_of(name: str, folder: Path) -> Iterator[Path]:
    """Yield the files under a folder that importing a dotted name runs."""
    for part in name.split("."):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
