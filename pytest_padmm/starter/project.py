"""Read how a project installs itself: its tool, its dependencies and its pins."""

import contextlib
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..errors import UsageError
from .repository import Repository

Tool = Literal["pip", "uv", "poetry"]
Requirements = dict[str, str]  # the specifier, such as ">=2", by name
_OTHER_TOOLS = (
    "environment.yml", "environment.yaml", "Pipfile", "pdm.lock", "pixi.toml", "pylock.toml"
)  # fmt: skip
_MAIN_LISTS = ("requirements.txt", "requirements/requirements.txt", "requirements/base.txt")


class Part(NamedTuple):
    """Dependencies that are installed together: an extra, a group or a requirements file."""

    kind: Literal["extra", "group", "file"]
    name: str
    requirements: Requirements


@dataclass
class Project:
    """Paths are relative to the repository's root."""

    tool: Tool = "pip"
    folder: Path = Path()  # of pyproject.toml or setup.py
    settings: dict[str, Any] = field(default_factory=dict)  # pyproject.toml
    is_package: bool = False
    lock: Path | None = None
    locked: dict[str, set[str]] = field(default_factory=dict)  # versions, by name
    requirements: Requirements = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)  # those that are always installed
    optional: list[Part] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)  # files of tools that are not supported

    def setting(self, dotted: str) -> Any:
        """Return a value of pyproject.toml, or an empty table."""
        value: Any = self.settings
        for key in dotted.split("."):
            value = value.get(key, {}) if isinstance(value, dict) else {}
        return value

    @property
    def name(self) -> str:
        return str(self.setting("project.name") or self.setting("tool.poetry.name") or "")

    @property
    def declared(self) -> Requirements:
        """What is installed, as far as the project names it."""
        found = dict(self.requirements)
        for part in self.parts:
            found |= {name: text or found.get(name, "") for name, text in part.requirements.items()}
        return found

    def pinned_versions(self, name: str) -> set[str]:
        """Return the versions that the project fixes for a package. A lock may have several."""
        exact = re.fullmatch(r"={2,3}([^,*]+)", self.declared.get(name, ""))
        return self.locked.get(name) or ({exact[1]} if exact else set())


def read(repository: Repository, start: Path) -> Project:
    """Read the nearest project at or above a folder, and the requirements files on the way."""
    folders, project = [start, *start.parents], Project()
    for folder in folders:
        project = Project(folder=folder, settings=_toml(repository, folder / "pyproject.toml"))
        has_setup = bool(repository.text(folder / "setup.py"))
        has_setup |= "[options" in repository.text(folder / "setup.cfg")
        if has_setup or project.setting("project") or project.setting("tool.poetry"):
            _choose_tool(project, repository, has_setup)
            _read_dependencies(project, repository)
            break
    for folder in reversed(folders):
        _read_lists(project, repository, folder)
        project.unread += (folder / each for each in _OTHER_TOOLS if repository.text(folder / each))
    return project


def _choose_tool(project: Project, repository: Repository, has_setup: bool) -> None:
    folder = project.folder
    workspaces = (each for each in folder.parents if "uv.workspace" in _pyproject(repository, each))
    locks: dict[Tool, Path] = {
        "uv": next(workspaces, folder) / "uv.lock",
        "poetry": folder / "poetry.lock",
    }
    present = [tool for tool, path in locks.items() if repository.text(path)]
    project.is_package = has_setup or bool(project.setting("build-system"))
    if present:
        project.tool, lock = present[0], locks[present[0]]
        project.unread += (locks[tool] for tool in present[1:])
        project.lock = None if repository.ignoring_rule(lock) else lock
    elif project.setting("tool.poetry"):
        project.tool = "poetry"
    elif project.setting("project") and (project.setting("tool.uv") or not project.is_package):
        project.tool = "uv"  # pip cannot install a project's dependencies without building it
    if project.tool == "poetry":
        module = re.sub(r"[-.]", "_", project.name.lower())
        places = (repository.root / folder, repository.root / folder / "src")
        has_module = any((at / module).is_dir() or (at / f"{module}.py").exists() for at in places)
        project.is_package = bool(
            (module and has_module) or project.setting("tool.poetry.packages")
        )
    for package in _toml(repository, project.lock).get("package", []) if project.lock else []:
        if "version" in package:
            name = canonicalize_name(package["name"])
            project.locked.setdefault(name, set()).add(package["version"])


def _read_dependencies(project: Project, repository: Repository) -> None:
    project.requirements = _parsed(project.setting("project.dependencies"))
    poetry = project.setting("tool.poetry.dependencies")
    project.requirements = _from_poetry(poetry, with_optional=False) | project.requirements
    # A build script is not run, so take each quoted word or line that reads as a requirement.
    setup = "\n".join(repository.text(project.folder / f"setup.{end}") for end in ("py", "cfg"))
    required = re.search(
        r"install_requires\s*=\s*(\[.*?['\",\s]\]|.*?(?=\n\S|\Z))", setup, re.DOTALL
    )
    project.requirements |= _parsed(re.split(r"['\"\n]", required[1]) if required else [])

    for name, lines in project.setting("project.optional-dependencies").items():
        project.optional.append(Part("extra", name, _parsed(lines)))
    for name, names in project.setting("tool.poetry.extras").items():
        project.optional.append(Part("extra", name, _parsed(names)))
    groups = {name: _parsed(lines) for name, lines in project.setting("dependency-groups").items()}
    usual: list[str] | str = []  # the groups that the tool installs unasked
    if project.tool == "poetry":
        groups["dev"] = groups.get("dev", {}) | _from_poetry(
            project.setting("tool.poetry.dev-dependencies")
        )
        settings = project.setting("tool.poetry.group")
        for name, group in settings.items():
            groups[name] = groups.get(name, {}) | _from_poetry(group.get("dependencies", {}))
        usual = [name for name in groups if not settings.get(name, {}).get("optional")]
    elif project.tool == "uv":
        groups["dev"] = groups.get("dev", {}) | _parsed(project.setting("tool.uv.dev-dependencies"))
        usual = project.setting("tool.uv").get("default-groups", ["dev"])
    for name, requirements in groups.items():
        if usual == "all" or name in usual:
            project.requirements = requirements | project.requirements
        else:
            project.optional.append(Part("group", name, requirements))


def _read_lists(project: Project, repository: Repository, folder: Path) -> None:
    """Add a folder's requirements files. Beside uv or Poetry the main one may be only an export."""
    patterns = ("*requirements*.txt", "requirements/*.txt")
    found = (path for each in patterns for path in sorted((repository.root / folder).glob(each)))
    paths = [path.relative_to(repository.root) for path in found]
    main = next((folder / each for each in _MAIN_LISTS if folder / each in paths), None)
    is_export = folder == project.folder and project.tool != "pip" and project.requirements
    for path in paths:
        part = Part("file", path.as_posix(), _parsed(_lines(repository, path, set())))
        (project.parts if path == main and not is_export else project.optional).append(part)


def _lines(repository: Repository, path: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the lines of a requirements file, and of those that it includes."""
    seen.add((repository.root / path).resolve())
    for line in repository.text(path).splitlines():
        if included := re.match(r"\s*(?:-r|--requirement)[ =]*(\S+)", line):
            if (repository.root / path.parent / included[1]).resolve() not in seen:
                yield from _lines(repository, path.parent / included[1], seen)
        else:
            yield re.split(r"\s+(?:#|--|\\$)", line)[0]


def _parsed(lines: Iterable[object]) -> Requirements:
    found: Requirements = {}
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(str(line).strip())
            found[canonicalize_name(requirement.name)] = str(requirement.specifier)
    return found


def _from_poetry(table: dict[str, Any], with_optional: bool = True) -> Requirements:
    """Convert Poetry's own table. Of its specifiers, keep only an exact version."""
    found: Requirements = {}
    for name, entry in table.items():
        details = entry if isinstance(entry, dict) else {"version": entry}
        exact = re.fullmatch(r"=*(\d[\w.+]*)", str(details.get("version")))
        if name != "python" and (with_optional or not details.get("optional")):
            found[canonicalize_name(name)] = f"=={exact[1]}" if exact else ""
    return found


def _pyproject(repository: Repository, folder: Path) -> str:
    return repository.text(folder / "pyproject.toml")


def _toml(repository: Repository, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(repository.text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"cannot read {path}: {error}") from None
