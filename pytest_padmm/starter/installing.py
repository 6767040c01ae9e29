"""Work out the commands that give a runner this environment, and note what stays unknown."""

import contextlib
import importlib.metadata
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from . import pins
from .imports import Imports
from .project import Part, Project
from .repository import Repository

_PIP = "python -m pip install"
_TOOLS = '"$RUNNER_TEMP/padmm-tools'  # uv and Poetry stay out of the project's environment
_BUILT_WITH_TORCH = ("torch", "torchvision", "torchaudio")
_ALWAYS_PINNED = (*_BUILT_WITH_TORCH, "transformers")  # they decide what is compiled


@dataclass
class Install:
    """Shell commands for a fresh environment. The last is pip's, with `arguments`."""

    commands: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    for_nightly: list[str] = field(default_factory=list)  # more arguments
    url: str | None = None  # the default of `$padmm_url`, which an argument may use
    notes: list[str] = field(default_factory=list)


def plan(repository: Repository, project: Project, imports: Imports) -> Install:
    install = Install(for_nightly=list(map(shlex.quote, pins.nightly_requirements())))
    wanted = (imports.installed | {"torch"}) - {canonicalize_name(project.name), pins.NAME}
    missing: dict[str, str] = {canonicalize_name(each): each for each in sorted(imports.missing)}
    _choose_parts(project, [*sorted(wanted), *missing, "pytest", pins.NAME])
    provided = _with_dependencies(project.declared)

    # A lock also lists what only another extra or group installs.
    project.locked = {name: each for name, each in project.locked.items() if name in provided}
    fixed = [name for name in _ALWAYS_PINNED if name in wanted | provided and pins.version(name)]
    fixed = [name for name in fixed if not _is_pinned_by_project(repository, project, name)]
    undeclared = sorted(wanted - provided - _with_dependencies([pins.NAME]))
    # PyPI may give the name of a package from elsewhere to another.
    foreign = [name for name in undeclared if name not in fixed and pins.is_from_elsewhere(name)]
    undeclared = [name for name in undeclared if name not in foreign]
    overridden = [name for name in fixed if _contradicts(project, name)]
    _install_project(install, repository, project, apart=bool(overridden))
    for name in overridden:
        _override(install, project, name)
    _pin(install, repository, project, list(dict.fromkeys([*fixed, *undeclared])))

    if pins.NAME not in project.declared:
        argument, install.url, note = pins.own_requirement()
        install.arguments.append(argument)
        install.notes.append(note)
    if undeclared:
        install.notes.append(
            f"no file of the project lists {', '.join(undeclared)}, which the code imports: "
            "the workflows install the versions that are here"
        )
    if unknown := [*foreign, *(each for name, each in missing.items() if name not in provided)]:
        install.notes.append(
            f"could not work out how to install {', '.join(unknown)}, which the code may import: "
            "add any that the step needs to the workflows"
        )
    install.notes += (
        f"the workflows use {project.tool}, and do not read {path}: add what only that file lists"
        for path in project.unread
    )
    return install


def _choose_parts(project: Project, names: list[str]) -> None:
    """Add the smallest extra, group or file for each name that the project otherwise lacks."""
    index = pins.torch_index("torch")
    urls = {each.get("name"): each.get("url", "") for each in project.setting("tool.uv.index")}
    sources = project.setting("tool.uv.sources.torch")
    for source in sources if isinstance(sources, list) else [sources]:
        named = (source.get("extra"), source.get("group"))
        parts = [part for part in project.optional if part.name in named]
        if urls.get(source.get("index"), "").rstrip("/") == index:
            project.parts += parts
        else:  # they would bring another build of torch
            project.optional = [part for part in project.optional if part not in parts]
    for name in names:
        offers = [part for part in project.optional if name in part.requirements]
        if offers and name not in _with_dependencies(project.declared):
            project.parts.append(min(offers, key=lambda part: len(part.requirements)))


def _with_dependencies(names: Iterable[str]) -> set[str]:
    """Return the names, and what their installed distributions require."""
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        found.add(name)
        with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError):
            for each in map(Requirement, importlib.metadata.requires(name) or ()):
                if not each.marker or each.marker.evaluate({"extra": ""}):
                    waiting.append(canonicalize_name(each.name))
    return found


def _is_pinned_by_project(repository: Repository, project: Project, name: str) -> bool:
    """Return whether the project's own install gives the very build that is here."""
    index = pins.torch_index(name)
    knows_index = project.lock or not index or index in _requirements_text(repository, project)
    return pins.version(name) in project.pinned_versions(name) and bool(knows_index)


def _requirements_text(repository: Repository, project: Project) -> str:
    return "\n".join(repository.text(part.name) for part in project.parts if part.kind == "file")


def _contradicts(project: Project, name: str) -> bool:
    """Return whether the project's own install gives another version or build than the one here."""
    if name in project.locked:
        return True
    specifier = SpecifierSet(project.declared.get(name, ""))
    return not specifier.contains(pins.version(name), prereleases=True)


def _install_project(
    install: Install, repository: Repository, project: Project, apart: bool
) -> None:
    """Add the project's own install. Unless `apart`, pip resolves it together with the pins."""

    def names(kind: str) -> list[str]:
        return [part.name for part in project.parts if part.kind == kind]

    words = [word for name in names("file") for word in ("-r", name)]
    folder = project.folder.as_posix()
    if project.tool == "pip":
        extras = f"[{','.join(names('extra'))}]" if names("extra") else ""
        path = "." if folder == "." else f"./{folder}"
        words += ["-e", path + extras] if project.is_package else []
        words += (word for part in project.parts for word in _group_requirements(project, part))
    else:
        install.commands += _tool_commands(repository, project, names("extra"), names("group"))
    if apart and words:
        install.commands.append(f"{_PIP} {shlex.join(words)}")
    else:
        install.arguments += map(shlex.quote, words)


def _group_requirements(project: Project, part: Part) -> list[str]:
    """Spell a dependency group out, since only the newest pips read one."""
    lines = project.setting("dependency-groups")[part.name] if part.kind == "group" else []
    return [line for line in lines if isinstance(line, str) and "://" not in line]


def _tool_commands(
    repository: Repository, project: Project, extras: list[str], groups: list[str]
) -> list[str]:
    folder, tool = project.folder.as_posix(), f'{_TOOLS}/bin/{project.tool}"'
    if project.tool == "uv":
        required = project.setting("tool.uv.required-version") or ""
        release = f"uv=={required}" if required[:1].isdigit() else f"uv{required}"
        start = f'UV_PROJECT_ENVIRONMENT="$VIRTUAL_ENV" {tool} sync --python "$VIRTUAL_ENV"'
        words = ["--inexact", "--locked"] if project.lock else ["--inexact"]
        words += ["--all-packages"] if project.setting("tool.uv.workspace") else []
        words += [] if folder == "." else [f"--project={folder}"]
        words += [*(f"--extra={each}" for each in extras), *(f"--group={each}" for each in groups)]
    else:
        locker = re.search(r"by Poetry (\d[\w.]*\w)", repository.text(project.lock or "")[:200])
        release = f"poetry=={locker[1]}" if locker else "poetry"
        start = f"{tool} install"
        words = ["--no-interaction"] if project.is_package else ["--no-interaction", "--no-root"]
        words += [] if folder == "." else [f"--directory={folder}"]
        words += [*(f"--extras={each}" for each in extras), *(f"--with={each}" for each in groups)]
    return [
        f'python -m venv --clear {_TOOLS}"',
        f'{_TOOLS}/bin/python" -m pip install {shlex.quote(release)}',
        f"{start} {shlex.join(words)}",
    ]


def _override(install: Install, project: Project, name: str) -> None:
    """Note that a pin replaces the project's, and fail once the project's changes unseen."""
    theirs = " or ".join(sorted(project.pinned_versions(name))) or project.declared[name]
    install.notes.append(
        f"the project asks for {name} {theirs}, and {pins.version(name)} is installed here: the "
        "workflows replace it by this one, until you pin this one in the project"
    )
    if versions := sorted(project.pinned_versions(name)):
        patterns = " ".join(f"-e {shlex.quote(f'Version: {each}')}" for each in versions)
        message = shlex.quote(f"::error::The project has another {name} now: change it here too.")
        install.commands += [
            f'grep -qwF {patterns} <<<"$(python -m pip show {name})" ||',
            f"  {{ echo {message}; exit 1; }}",
        ]


def _pin(install: Install, repository: Repository, project: Project, names: list[str]) -> None:
    """Pin packages to what is here. A build such as +cu126 comes from PyTorch's own index."""
    has_other_builds = "download.pytorch.org" in _requirements_text(repository, project)
    by_index: dict[str, list[str]] = {}
    for name in names:
        version = pins.version(name)
        if name in _BUILT_WITH_TORCH and (index := pins.torch_index(name)):
            by_index.setdefault(index, []).append(pin := f"{name}=={version}")
            if "nightly" in index:
                install.notes.append(f"{pin} is a nightly build, which its index keeps for weeks")
        elif pins.is_from_elsewhere(name):
            pin = f"{name}=={'.'.join(version.split('.')[:2])}.*"
            install.notes.append(
                f"could not work out where {name} {version} is from: the workflows install "
                f"{pin} from PyPI, which may be another build"
            )
        elif name in _BUILT_WITH_TORCH and has_other_builds:
            pin = f"{name}==={version}"  # which no build with a label matches
        else:
            pin = f"{name}=={version}"
        install.arguments.append(shlex.quote(pin))
    for index, builds in by_index.items():
        install.commands.append(f"{_PIP} {shlex.join(builds)} --index-url {index}")
