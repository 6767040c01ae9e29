"""Find the installed packages that come from the user's own sources."""

import collections
import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import tomllib
import urllib.parse
import urllib.request
from collections.abc import Collection
from importlib.metadata import Distribution
from pathlib import Path, PurePath

PACKAGE = Path(__file__).resolve().parents[1]
_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def source_folders() -> list[Path]:
    """List the folders whose code can change with no new version: editable or on PYTHONPATH."""
    folders = [Path(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    for each in importlib.metadata.distributions():
        if (source := _source(each)) and source.is_dir():
            folders.append(source)
    return [folder.resolve() for folder in folders]


def other_packages(tree: Path) -> list[str]:
    """Describe each installed package, but for the project, whose version may follow its commit."""
    declared, described = _project_name(tree), set()
    for each in importlib.metadata.distributions():
        source, name = _source(each), normalized(each.name or "")
        if name != declared and not (source and source.is_dir() and source.is_relative_to(tree)):
            described.add(f"{name} {each.version} {each.read_text('direct_url.json')}")
    return sorted(described)


def replace_copies(tree: Path, checkout: Path, tracked: Collection[Path]) -> dict[Path, Path]:
    """Map each package that `pip install .` has copied to its sources in the checkout.

    The files that the build generated are added to the checkout.
    """
    moves = {}
    declared = _project_name(tree)
    for distribution in importlib.metadata.distributions():
        source, is_project = _source(distribution), normalized(distribution.name or "") == declared
        if not (is_project or (source and source.is_relative_to(tree))):
            continue
        home = Path(str(distribution.locate_file(""))).resolve()
        if distribution.read_text("RECORD") is None:  # metadata that a build left in the tree
            continue
        for package, files in _packages(distribution).items():
            if root := _import_root(files, tracked):
                moves[home / package] = root / package
                _add_generated(files, home, root, tree / root.relative_to(checkout))
            elif is_project and not package.name.startswith("_"):  # as an editable's loader does
                moves[home / package] = checkout / package
    return moves


def _source(distribution: Distribution) -> Path | None:
    """Return the local folder or file that a distribution was installed from."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        url = urllib.parse.urlparse(
            json.loads(distribution.read_text("direct_url.json") or "")["url"]
        )
        if url.scheme == "file":
            return Path(urllib.request.url2pathname(url.path)).resolve()
    return None


def _project_name(tree: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        settings = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))
        return normalized((settings.get("project") or settings["tool"]["poetry"])["name"])
    for path in (tree / "setup.cfg", tree / "setup.py"):
        text = path.read_text(errors="replace") if path.is_file() else ""
        if found := _NAME.search(text.rpartition("setup(")[2]):
            return normalized(found[1])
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
