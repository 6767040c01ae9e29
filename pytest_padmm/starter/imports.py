"""Find the packages that a script imports, by reading it and the repository's modules."""

import ast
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


def find(scripts: Iterable[Path], own_folders: list[Path], modules: Iterable[str] = ()) -> Imports:
    """Follow imports from some files and modules. `own_folders` hold the repository's modules."""
    providers = importlib.metadata.packages_distributions()
    found, seen = Imports(), set(scripts)
    waiting = [each for path in seen for each in _imported(path)]
    waiting += ((None, name) for name in modules)
    while waiting:
        package, name = waiting.pop()
        top = name.partition(".")[0]
        if not package and top in sys.stdlib_module_names:
            continue
        folders = [package] if package else own_folders
        if own := {file for folder in folders for file in _files_of(name, folder)}:
            waiting += (each for path in own - seen for each in _imported(path))
            seen |= own
        elif package:
            continue
        elif top in providers:
            found.installed.update(map(canonicalize_name, providers[top]))
        elif not any((folder / top).is_dir() for folder in folders):
            found.missing.add(top)
    return found


def _imported(path: Path) -> Iterator[tuple[Path | None, str]]:
    """Yield each module that a file may import, after the folder that a relative one is in."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((None, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
                prefix = f"{node.module}." if node.module else ""
                package = path.parents[node.level - 1] if node.level else None
                yield from ((package, prefix + alias.name) for alias in node.names)


def _files_of(name: str, folder: Path) -> Iterator[Path]:
    """Yield the files under a folder that importing a dotted name runs."""
    for part in name.split("."):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
