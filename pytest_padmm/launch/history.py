"""Read a git repository's history, without changing the repository."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError

# Git sets these for its hooks, and they would point our commands at the wrong repository.
GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "log.showSignature")
_FOOTER_LINE = re.compile(r"[\w-]+(?: *:| #\d)|\s+\S|\(cherry picked from")
_ACCEPT = re.compile(r"(?P<indent>[\s*>-]*)Padmm[-_ ]Accept *:(?P<text>.*)", re.IGNORECASE)
_UNSHALLOW = "run git fetch --unshallow, or give actions/checkout `fetch-depth: 0`"


class Trailer(NamedTuple):
    """A `Padmm-Accept: TEXT` line, and the commit that has it."""

    text: str
    commit: str
    is_misplaced: bool = False  # it stands within prose, so it accepts nothing

    def matches(self, test_ids: Iterable[str]) -> bool:
        """Return whether an id contains the text. An empty trailer accepts nothing."""
        is_valid = bool(self.text) and not self.is_misplaced
        return is_valid and any(self.text in each for each in test_ids)


class GitHistory:
    """The history of the repository whose working tree is `top`."""

    def __init__(self, top: Path) -> None:
        self.top = top

    @classmethod
    def around(cls, folder: Path) -> "GitHistory":
        return cls(Path(cls(folder).git("rev-parse", "--show-toplevel")).resolve())

    def git(self, *args: str, index: Path | None = None, check: bool = True) -> str:
        """Run git and return its output. `index` replaces the repository's own.

        Unless `check`, the output of a git that fails or is not installed is empty.
        """
        if not shutil.which("git"):
            if check:
                raise UsageError("git is not installed")
            return ""
        variables = {key: text for key, text in os.environ.items() if key not in GIT_VARIABLES}
        variables["GIT_OPTIONAL_LOCKS"] = "0"
        variables["GIT_LITERAL_PATHSPECS"] = "0" if args[0] == "check-ignore" else "1"
        if index:
            variables["GIT_INDEX_FILE"] = str(index)
        settings = [word for name in _SETTINGS for word in ("-c", f"{name}=false")]
        command = ["git", "-C", str(self.top), *settings, *args]
        done = subprocess.run(command, env=variables, capture_output=True)
        if done.returncode and check:
            raise UsageError(f"git fails in {self.top}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def paths(self, command: str, *args: str) -> list[str]:
        """Run a command of git that lists paths."""
        return list(filter(None, self.git(command, "-z", *args).split("\0")))

    def commit(self, revision: str) -> str:
        """Return the commit's hash, which is empty if there is no such revision."""
        words = ("--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        found = self.git("rev-parse", *words, check=False)
        return found if found.isalnum() else ""

    def merge_base(self, revision: str) -> str:
        """Return the merge base of HEAD and `revision`, if all commits since then are here."""
        cut = self._cut_commits()
        if not self.commit("HEAD"):
            raise UsageError(f"the repository in {self.top} has no commit yet")
        if not (commit := self.commit(revision)):
            advice = "check its spelling, or fetch it"
            if self.commit(f"origin/{revision}"):
                advice = f"did you mean origin/{revision}?"
            elif cut:
                advice = f"this is a shallow clone, so {_UNSHALLOW}"
            raise UsageError(f"unknown revision {revision!r}: {advice}")
        base = self.git("merge-base", "HEAD", commit, check=False)
        if cut and (not base or cut & set(self.commits_since(base))):
            raise UsageError(f"this shallow clone lacks the history since the base: {_UNSHALLOW}")
        if not base:
            raise UsageError(f"HEAD and {revision} have no commit in common")
        return base

    def commits_since(self, base: str, *paths: str) -> list[str]:
        """List the branch's commits, newest first. With `paths`, only those that changed them."""
        return self.git("rev-list", "--topo-order", f"{base}..HEAD", "--", *paths).split()

    def trailers(self, base: str) -> list[Trailer]:
        """List the `Padmm-Accept` trailers of the branch's commits, newest first."""
        log = self.paths("log", "--format=%H%n%B", f"{base}..HEAD", "--")
        commits = (each.partition("\n") for each in log)
        return [each for commit, _, message in commits for each in trailers_in(message, commit)]

    def changes(self, base: str) -> dict[str, str]:
        """Map each file that the working tree changes to git's letter for the change, such as D."""
        # `git diff` would refresh the index, and `git status` can be told not to.
        committed = self.paths("diff-tree", "-r", "--name-status", base, "HEAD")
        found = dict(zip(committed[1::2], committed[::2], strict=True))
        for line in self.paths("status", "--porcelain", "--no-renames", "--untracked-files=all"):
            found[line[3:]] = "M" if os.path.lexists(self.top / line[3:]) else "D"
        return found

    def lend(self, commit: str, folder: Path) -> None:
        """Start a repository at a commit, with this one's objects and tags, for `git describe`."""
        hashes = self.git("rev-parse", "--show-object-format")
        self.git("init", "--quiet", "--template=", f"--object-format={hashes}", str(folder))
        files = {
            "HEAD": commit,
            "objects/info/alternates": str(self._own_file("objects").resolve()),
            "packed-refs": self.git("for-each-ref", "--format=%(objectname) %(refname)"),
            "shallow": "\n".join(self._cut_commits()),
        }
        for name, text in files.items():
            if text:
                (folder / ".git" / name).write_bytes(os.fsencode(f"{text}\n"))

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """Write a commit's files, or those of `commit:path`, to a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        words = ("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        self.git(f"--work-tree={folder}", *words, index=index)

    def _own_file(self, name: str) -> Path:
        return self.top / self.git("rev-parse", "--git-path", name)

    def _cut_commits(self) -> set[str]:
        """Return the commits whose parents a shallow clone lacks."""
        path = self._own_file("shallow")
        return set(path.read_text().split()) if path.exists() else set()


def trailers_in(message: str, commit: str) -> Iterator[Trailer]:
    """Yield the `Padmm-Accept` lines of a commit message.

    Unlike git, take the footer of any paragraph, since a squash joins several messages.
    """
    for paragraph in re.split(r"\n\s*\n", message):
        lines = paragraph.splitlines()
        for index, line in enumerate(lines):
            if found := _ACCEPT.match(line):
                is_footer = not found["indent"] and all(map(_FOOTER_LINE.match, lines[index + 1 :]))
                yield Trailer(found["text"].strip(" \t`'\""), commit, is_misplaced=not is_footer)
