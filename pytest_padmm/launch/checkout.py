"""A scratch checkout of another commit, which runs its own code on the user's ignored files."""

import json
import os
import shutil
import site
import sys
from collections.abc import Mapping
from pathlib import Path

from ..errors import UsageError
from . import ignored_files, installed, redirect
from .history import GIT_VARIABLES, GitHistory
from .installed import PACKAGE

_SUBMODULE, _LINK = "160000", "120000"  # their modes in a tree
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share")


class Checkout:
    """A commit's files in `folder`. The user's tree and repository stay as they are."""

    def __init__(self, history: GitHistory, commit: str, folder: Path) -> None:
        self._tree, self.folder = history.top, folder.resolve()
        self.top = self.folder / "checkout" / history.top.name
        self._reads = self.folder / "reads"
        # The environment and this package may lie in the tree, and are the same for every commit.
        environment = (sys.prefix, sys.base_prefix, *site.getsitepackages(), site.USER_SITE)
        folders = {Path(each) for each in environment if each}
        folders |= {each.resolve() for each in folders}
        self._environment = {each for each in folders if not self._tree.is_relative_to(each)}
        self._tracked: set[Path] = set()
        self._mirrored: set[Path] = set()  # ignored files and folders
        try:
            self._check_out(history, commit, self.top)
            self._write_redirect()
        except OSError as error:
            raise UsageError(f"cannot check out {commit[:7]}: {error}") from None

    def path(self, path: Path) -> Path:
        """Return the checkout's counterpart of a path. A path outside the tree is its own."""
        real = path.parent.resolve() / path.name
        if path.resolve() == self._tree:
            return self.top
        if not real.is_relative_to(self._tree) or self._is_shared(real):
            return path
        return self.top / real.relative_to(self._tree)

    def word(self, word: str) -> str:
        """Point an argument such as `/tree/a` or `--config=/tree/a` at the checkout."""
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if not os.path.isabs(value) or (moved := self.path(Path(value))) == Path(value):
            return word
        return f"{option}{equals}{moved}"

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the environment in which Python, and any Python that it starts, runs this code."""
        variables = {name: text for name, text in given.items() if name not in GIT_VARIABLES}
        for name, text in variables.items():
            if (moved := Path(self.word(text))) == self.top or moved in self._tracked:
                variables[name] = str(moved)
        paths = filter(None, [str(self.folder / "site"), given.get("PYTHONPATH")])
        return variables | {"PYTHONPATH": os.pathsep.join(paths)}

    def outside_reads(self) -> set[Path]:
        """Return the user's files that Python has opened for this commit, from outside of it.

        These are ignored files, editable packages' sources, and data anywhere on the machine.
        """
        found = set()
        for name in self._reads.read_bytes().split(b"\0")[:-1]:
            path = Path(os.fsdecode(name))
            if not path.is_relative_to(self.folder):
                found.add(path)
            elif path not in self._tracked and self._mirrored & {path, *path.parents}:
                found.add(self._tree / path.relative_to(self.top))
        return {path for path in found if path.is_file()}

    def has_own(self, path: Path) -> bool:
        """Return whether the commit has its own copy of one of the tree's files."""
        return self.path(path) in self._tracked

    def _is_shared(self, path: Path) -> bool:
        return any(path.is_relative_to(each) for each in (*self._environment, PACKAGE))

    def _check_out(self, history: GitHistory, commit: str, folder: Path) -> None:
        history.lend(commit, folder)
        history.export(commit, folder, folder / ".git" / "index")
        for line in history.paths("ls-tree", "-r", "-t", commit):
            facts, _, name = line.partition("\t")
            mode, _, content = facts.split()
            self._tracked.add(folder / name)
            if mode == _SUBMODULE and (history.top / name / ".git").exists():
                submodule = GitHistory(history.top / name)
                if not submodule.commit(content):
                    raise UsageError(f"the submodule {name} lacks {content[:7]}: fetch it")
                self._check_out(submodule, content, folder / name)
            elif mode == _LINK and (folder / name).is_symlink():
                self._repoint(folder / name, history.top / name)
        self._mirrored.update(ignored_files.mirror(history, folder, self.path))

    def _repoint(self, link: Path, original: Path) -> None:
        """Fix a link that is absolute, or that leads out of the tree."""
        target = Path(os.path.normpath(original.parent / link.readlink()))
        if link.readlink().is_absolute() or not target.is_relative_to(self._tree):
            link.unlink()
            link.symlink_to(self.path(target))

    def _write_redirect(self) -> None:
        moves = {self._tree: self.top, self.folder: self.folder, PACKAGE: PACKAGE}
        moves |= {folder: folder for folder in self._environment}
        moves |= installed.replace_copies(self._tree, self.top, self._tracked)
        if PACKAGE.is_relative_to(self._tree):
            moves[self.top / PACKAGE.relative_to(self._tree)] = PACKAGE
        ours = (self._tree, self.folder, PACKAGE)
        system = [each for each in _SYSTEM_FOLDERS if not any(p.is_relative_to(each) for p in ours)]
        settings = {
            "moves": {str(old): str(new) for old, new in moves.items()},
            "tree": str(self._tree),
            "checkout": str(self.top),
            "unwatched": list(map(str, [*self._environment, *system])),
            "reads": str(self._reads),
        }
        self._reads.touch()
        (folder := self.folder / "site").mkdir()
        shutil.copy(redirect.__file__, folder / "sitecustomize.py")
        (folder / redirect.SETTINGS).write_text(json.dumps(settings))
