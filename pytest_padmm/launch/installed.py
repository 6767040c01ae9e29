"""Find the installed packages that come from the user's own sources."""

import collections
import contextlib
import filecmp
import importlib.machinery
import importlib.metadata
import json
import re
import shutil
import tomllib
import urllib.parse
import urllib.request
from collections.abc import Collection, Iterable
from importlib.metadata import Distribution
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from ..errors import UsageError
from .history import GitHistory

PACKAGE = Path(__file__).resolve().parents[1]
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")


def local_path(url: str) -> Path | None:
    """Return the path that a `file:` URL names, or None for any other URL."""
    parts = urllib.parse.urlsplit(url)
    return (
        Path(urllib.request.url2pathname(parts.path)).resolve() if parts.scheme == "file" else None
    )


def other_packages(tree: Path) -> list[str]:
    """Describe each installed package, but for the project, whose version may follow its commit."""
    declared, described = _project_name(tree), set()
    for each in importlib.metadata.distributions():
        source, name = _source(each), canonicalize_name(each.name or "")
        if name != declared and not (source and source.is_dir() and source.is_relative_to(tree)):
            described.add(f"{name} {each.version} {each.read_text('direct_url.json')}")
    return sorted(described)


def replace_copies(tree: Path, checkout: Path, tracked: Collection[Path]) -> dict[Path, Path]:
    """Map each package that `pip install .` has copied to its sources in the checkout.

    The files that the build generated are added to the checkout.
    """
    moves, declared = {}, _project_name(tree)
    inner = {_project_name(path.parent) for path in tracked if path.name in _PROJECT_FILES}
    for distribution in importlib.metadata.distributions():
        name, is_from_tree = (
            canonicalize_name(distribution.name or ""),
            _is_from(tree, distribution),
        )
        # With no RECORD, it is only metadata that a build left in the tree.
        if not (is_from_tree or name in inner) or distribution.read_text("RECORD") is None:
            continue
        home = Path(str(distribution.locate_file(""))).resolve()
        for package, files in _packages(distribution).items():
            if root := _import_root(files, tracked):
                users_root = tree / root.relative_to(checkout)
                # A vendored project may be installed from an index, in another version.
                if is_from_tree or not filecmp.cmpfiles(home, users_root, files)[1]:
                    moves[home / package] = root / package
                    _add_generated(files, home, root, users_root)
            elif name == declared and not package.name.startswith("_"):  # like an editable's loader
                moves[home / package] = checkout / package
    return moves


def refuse_stale_copy(history: GitHistory, changed: Iterable[str]) -> None:
    """Raise if Python would import a changed file from an installed copy that lacks the change."""
    tree = history.top
    sources = {tree / name for name in changed if name.endswith(".py") and (tree / name).is_file()}
    tracked = [tree / name for name in history.paths("ls-files")]
    for distribution in importlib.metadata.distributions():
        home = Path(str(distribution.locate_file(""))).resolve()
        for files in _packages(distribution).values() if _is_from(tree, distribution) else ():
            root = _import_root(files, tracked)
            edited = [each for each in files if root and root / each in sources]
            if root and edited and _is_imported(edited[0], home):
                _require_equal(home, root, edited)


def _require_equal(home: Path, root: Path, files: list[PurePath]) -> None:
    if stale := filecmp.cmpfiles(home, root, files)[1]:
        raise UsageError(
            f"Python imports {home / stale[0]}, which lacks your changes: "
            "install the project again, or with -e"
        )


def _is_imported(file: PurePath, home: Path) -> bool:
    """Return whether Python finds an installed file in `home`, and not earlier on its path."""
    found = importlib.machinery.PathFinder.find_spec(file.parts[0].removesuffix(".py"))
    places = [found.origin, *(found.submodule_search_locations or ())] if found else []
    return any(Path(each).resolve().is_relative_to(home) for each in filter(None, places))


def _is_from(tree: Path, distribution: Distribution) -> bool:
    source = _source(distribution)
    is_declared = canonicalize_name(distribution.name or "") == _project_name(tree)
    return is_declared or bool(source and source.is_relative_to(tree))


def _source(distribution: Distribution) -> Path | None:
    """Return the local folder or file that a distribution was installed from."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return local_path(json.loads(distribution.read_text("direct_url.json") or "")["url"])
    return None


def _project_name(tree: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        settings = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))
        return canonicalize_name((settings.get("project") or settings["tool"]["poetry"])["name"])
    for path in (tree / "setup.cfg", tree / "setup.py"):
        text = path.read_text(errors="replace") if path.is_file() else ""
        if found := _NAME.search(text.rpartition("setup(")[2]):
            return canonicalize_name(found[1])
    return None


def _packages(distribution: Distribution) -> dict[PurePath, list[PurePath]]:
    """Group a distribution's files by their outermost package. A lone module is its own group."""
    files = [
        PurePath(each)
        for each in distribution.files or ()
        if not {"..", "__pycache__"} & set(each.parts)
    ]
    packages = {each.parent for each in files if each.name == "__init__.py"}
    groups = collections.defaultdict[PurePath, list[PurePath]](list)
    for file in files:
        if package := next((each for each in reversed(file.parents) if each in packages), None):
            groups[package].append(file)
        elif file.suffix == ".py":
            groups[file].append(file)
    return groups


def _import_root(files: list[PurePath], tracked: Collection[Path]) -> Path | None:
    """Return the folder of the checkout that has most of these files, and is the outermost."""
    by_name = collections.defaultdict[str, list[PurePath]](list)
    for file in files:
        by_name[file.name].append(file)
    roots = collections.Counter(
        path.parents[len(file.parts) - 1]
        for path in tracked
        for file in by_name.get(path.name, ())
        if path.parts[-len(file.parts) :] == file.parts
    )
    return max(roots, key=lambda root: (roots[root], -len(root.parts)), default=None)


def _add_generated(files: list[PurePath], home: Path, root: Path, users_root: Path) -> None:
    for file in files:
        if (home / file).is_file() and not ((root / file).exists() or (users_root / file).exists()):
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(home / file, root / file)
