"""Describe a script for its starter test, and find what it may need that a runner lacks."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
    path: Path  # this and `folder` are relative to the repository's root
    folder: Path  # where it is started
    arguments: tuple[str, ...]
    gpus: int

    @property
    def name(self) -> str:
        """A name for its test, which tells it from scripts in other folders."""
        return "_".join(re.findall("[a-z0-9]+", str(self.path.with_suffix("")).lower())) or "script"

    @property
    def command(self) -> list[str]:
        return [os.path.relpath(self.path, self.folder), *self.arguments]


def describe(repository: Repository, name: str, arguments: Sequence[str], gpus: int) -> Script:
    """Describe a script that is started in the current folder."""
    root, start = repository.root, Path.cwd()
    path = Path(name).parent.resolve() / Path(name).name
    if not path.is_file():
        raise UsageError(f"there is no script {name} in {start}")
    if not path.is_relative_to(root):
        raise UsageError(f"{name} is outside the repository {root}, so a runner would not have it")
    _refuse_credentials(arguments)

    def relative(found: re.Match[str]) -> str:
        slash = "/" if found[0].endswith("/") else ""
        return os.path.relpath(found[0], start) + slash

    inside = re.compile(rf"(?<![^=]){re.escape(str(root))}(/.*)?$")
    portable = tuple(inside.sub(relative, each) for each in arguments)
    return Script(path.relative_to(root), start.relative_to(root), portable, gpus)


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
            f"could not work out what {script.path} reads, and a runner lacks "
            f"{', '.join(data[:_MOST_LISTED])}{more}: commit what it needs, or make a small "
            "stand-in at the end of the workflows' Install step"
        )
