"""Find the changes that a branch makes to the project's pinned dependencies."""

import collections
import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from ..credentials import without_credentials
from .history import GitHistory

_LISTS = re.compile(
    r"(.*[/_.-])?(requirements?|constraints?|reqs)([/_.-].*)?\.(txt|in|lock)"
    r"|(.*/)?(environment.*\.ya?ml|conda-lock\.yml|pixi\.lock)"
)
_TOML = re.compile(r"pyproject\.toml|pixi\.toml|Pipfile|(uv|poetry|pdm)\.lock|pylock.*\.toml")
_SCRIPTS = re.compile(r"(.*/)?(setup\.(py|cfg)|tox\.ini|[^/]*Dockerfile[^/]*)|\.github/.*\.ya?ml")
_REQUIREMENT = re.compile(r"(?:e +)?(\S+://\S+|[A-Za-z][\w.-]*)(?:\[[^]]*\])? *(.*)")
_WITH_VERSION = re.compile(r"[A-Za-z][\w.-]*(?:\[[^]]*\])? *[=~<>!]= *\d[\w.*+,<>=!]*")
_IMAGE = re.compile(
    r"^\s*(?:FROM(?: --\S+)*|image:|container:) +([\w./-]+):([\w.-]+)", re.MULTILINE
)
_MOST_LISTED = 4
_Pin = tuple[str, str]  # a package, and what is asked of it


def changes(history: GitHistory, base: str, changed_files: Iterable[str]) -> Iterator[str]:
    """Describe each file whose dependencies differ from those at the base."""
    for name in sorted(filter(_may_pin, changed_files)):
        path = history.top / name
        before = pins(name, history.git("cat-file", "blob", f"{base}:{name}", check=False))
        now = pins(name, path.read_text(errors="replace") if path.is_file() else "")
        packages = [each for each in before | now if before.get(each) != now.get(each)]
        packages.sort(key=lambda each: (not each.startswith(("torch", "triton")), each))
        listed = [
            f"{each} {before.get(each, 'absent')} -> {now.get(each, 'absent')}"
            for each in packages[:_MOST_LISTED]
        ]
        if len(packages) > _MOST_LISTED:
            listed.append(f"and {len(packages) - _MOST_LISTED} more")
        if listed:
            yield without_credentials(f"{name}: {', '.join(listed)}")


def _may_pin(name: str) -> bool:
    file = PurePosixPath(name).name
    is_known = _TOML.fullmatch(file) or _LISTS.fullmatch(name) or _SCRIPTS.fullmatch(name)
    return bool(is_known) or file == "Pipfile.lock"


def pins(name: str, text: str) -> dict[str, str]:
    """Return what a file asks of each package."""
    versions = collections.defaultdict[str, set[str]](set)
    try:
        for package, version in _read(name, text):
            key = package if "/" in package else canonicalize_name(package)
            versions[key].add(version.strip().removeprefix("==").strip() or "any")
    except (ValueError, KeyError, TypeError, AttributeError):
        return {"the file": "unreadable"}
    return {package: " or ".join(sorted(each)) for package, each in versions.items()}


def _read(name: str, text: str) -> Iterator[_Pin]:
    file = PurePosixPath(name).name
    if _TOML.fullmatch(file):
        yield from _in_table(tomllib.loads(text))
    elif file == "Pipfile.lock":
        groups = json.loads(text or "{}")
        yield from _in_dependencies(groups.get("default", {}) | groups.get("develop", {}))
    elif _LISTS.fullmatch(name):
        lines = (re.sub(r"(^|\s)(#|--hash).*|\\$", "", line) for line in text.splitlines())
        yield from _in_dependencies([line.strip().lstrip("- ") for line in lines])
    else:
        yield from _in_dependencies(_WITH_VERSION.findall(text))
        yield from _IMAGE.findall(text)


def _in_table(table: dict[str, Any]) -> Iterator[_Pin]:
    for key, value in table.items():
        if key in ("package", "packages") and isinstance(value, list):  # a lock file's
            for package in value:
                if isinstance(package, dict) and "name" in package and not _is_local(package):
                    commit = re.findall(r"\b[0-9a-f]{40}\b", str(package.get("source", "")))
                    yield package["name"], " at ".join([package.get("version", ""), *commit])
        elif key in ("optional-dependencies", "dependency-groups"):
            for group in value.values():
                yield from _in_dependencies(group)
        elif key.endswith("dependencies") or key == "sources":
            yield from _in_dependencies(value)
        elif key.endswith("packages") and isinstance(value, dict) and "find" not in value:
            yield from _in_dependencies(value)  # a Pipfile's
        elif isinstance(value, dict):
            yield from _in_table(value)


def _is_local(package: dict[str, Any]) -> bool:
    return bool({"editable", "virtual"} & set(package.get("source", ())))


def _in_dependencies(listed: object) -> Iterator[_Pin]:
    if isinstance(listed, dict):
        for package, wanted in listed.items():
            version = wanted.get("version", wanted) if isinstance(wanted, dict) else wanted
            yield package, str(version)
    elif isinstance(listed, list):
        found = (_REQUIREMENT.fullmatch(each) for each in listed if isinstance(each, str))
        yield from ((each[1], each[2]) for each in found if each)
