"""Describe a script for its starter test, and find what it may need that a runner lacks."""

import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from ..credentials import without_credentials
from ..errors import UsageError
from .repository import Repository

_SECRET_OPTION = re.compile(
    r"-*(token|(.*[-_.])?(password|secret|(api|access|secret|wandb)[-_]?key"
    r"|(hf|hub|auth|access)[-_]token))",
    re.I,
)
_SECRET_VALUE = re.compile(r"\b(hf|ghp|github_pat)_\w{30,}|\bglpat-|\bAKIA[A-Z0-9]{16}")
_NO_DATA = re.compile(
    r"(^|/)(\.[^/]*|__pycache__|node_modules|build|dist|[^/]*\.egg-info|_version\.py)(/|$)"
    r"|\.(pyc|so|log|lock)$"
)
_MOST_LISTED = 4


@dataclass(frozen=True)
class Script:
    """A program to gate. Its paths are relative to the repository's root."""

    path: Path | None  # None for a module of an installed package
    module: str | None  # its name, if it is run as by `python -m`
    folder: Path  # where it is started
    arguments: tuple[str, ...]
    gpus: int

    @property
    def name(self) -> str:
        """A name for its test, which tells it from scripts in other folders."""
        words = re.findall("[a-z0-9]+", (self.module or str(self.path).removesuffix(".py")).lower())
        return "_".join(words) or "script"

    @property
    def command(self) -> list[str]:
        return [self.module or os.path.relpath(str(self.path), self.folder), *self.arguments]


def describe(
    repository: Repository, name: str, arguments: Sequence[str], gpus: int, is_module: bool = False
) -> Script:
    """Describe a script or a module that is started in the current folder."""
    root, start = repository.root, Path.cwd()
    file = _file_of_module(name) if is_module else Path(name)
    path = file.parent.resolve() / file.name
    if not path.is_file():
        raise UsageError(f"there is no script {name} in {start}")
    is_installed = is_module and not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if not (is_installed or path.is_relative_to(root)):
        raise UsageError(f"{name} is outside the repository {root}, so a runner would not have it")
    _refuse_credentials(arguments)

    def relative(found: re.Match[str]) -> str:
        slash = "/" if found[0].endswith("/") else ""
        return os.path.relpath(found[0], start) + slash

    inside = re.compile(rf"(?<![^=]){re.escape(str(root))}(/.*)?$")
    portable = tuple(inside.sub(relative, each) for each in arguments)
    own_path = None if is_installed else path.relative_to(root)
    return Script(own_path, name if is_module else None, start.relative_to(root), portable, gpus)


def _file_of_module(name: str) -> Path:
    """Find the file that `python -m` would run, without importing its packages."""
    top, *inner = name.split(".")
    spec = None
    if top and top != "__main__":
        spec = PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top)
    for part in inner:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec and spec.submodule_search_locations:
        spec = PathFinder.find_spec("__main__", list(spec.submodule_search_locations))
    if not (spec and spec.origin):
        raise UsageError(f"python -m would find no module {name!r} to run in {Path.cwd()}")
    return Path(spec.origin)


def _refuse_credentials(arguments: Sequence[str]) -> None:
    for number, word in enumerate(arguments, 1):
        option, equals, _ = word.partition("=")
        is_secret_option = (equals or word.startswith("-")) and _SECRET_OPTION.fullmatch(option)
        if is_secret_option or _SECRET_VALUE.search(word) or without_credentials(word) != word:
            raise UsageError(
                f"the script's argument {number} may hold a credential, which the test would "
                "publish: leave it out, and have the test read it from os.environ"
            )


def missing_on_a_runner(repository: Repository, script: Script) -> Iterator[str]:
    """Yield notes on the files that the script may read, and that git does not have."""
    root, absent = repository.root, []
    for word in script.arguments:
        value = word.partition("=")[2] or word
        path = Path(os.path.normpath(root / script.folder / os.path.expanduser(value)))
        if value and os.path.exists(path) and not repository.tracks(path):
            absent.append(value)
    if absent:
        yield f"the arguments name {', '.join(absent)}, which git does not have, nor will a runner"
    listing = repository.history.paths(
        "ls-files", "--others", "--directory", "--no-empty-directory"
    )
    others = (name for name in listing if not _NO_DATA.search(name))
    data = [name for name in others if not (root / name / "pyvenv.cfg").exists()]
    if data := [name for name in data if Path(name) != script.path]:
        more = f" and {len(data) - _MOST_LISTED} more" if len(data) > _MOST_LISTED else ""
        yield (
            f"could not work out what {script.module or script.path} reads, and a runner lacks "
            f"{', '.join(data[:_MOST_LISTED])}{more}: commit what it needs, or make a small "
            "stand-in at the end of the workflows' Install step"
        )
