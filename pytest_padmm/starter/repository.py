"""Inspect a repository, so that the new files fit its layout."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..launch import git, pytest_settings

ASV_CONFIG = "asv.conf.json"
SECOND_ASV_CONFIG = "asv.padmm.json"  # used if the first belongs to other benchmarks


@dataclass(frozen=True)
class Repository:
    root: Path
    tests: Path  # the folder of the gated tests; this and `baselines` are relative to the root
    test_pattern: str  # such as test_*.py
    baselines: Path

    def test_file(self, name: str) -> Path:
        """Place a test under a name that no other has, since pytest may refuse two of one name."""
        file = self.test_pattern.replace("*", name)
        namesakes = git("-C", str(self.root), "ls-files", "-z", "--", f":(glob)**/{file}")
        if set(namesakes.split("\0")) <= {"", (self.tests / file).as_posix()}:
            return self.tests / file
        return self.test_file(f"{name}_cost")

    def text(self, name: str | Path) -> str:
        path = self.root / name
        return path.read_text(errors="replace") if path.is_file() else ""

    def asv_setting(self, config: str, key: str) -> str | None:
        """Find a setting by pattern, since asv's configs may have comments and so are not JSON."""
        found = re.search(rf'^(?!\s*//).*"{key}"\s*:\s*"([^"]*)"', self.text(config), re.MULTILINE)
        return found[1] if found else None

    @property
    def asv_config(self) -> str:
        is_ours = self.asv_setting(ASV_CONFIG, "environment_type") == "padmm"
        return ASV_CONFIG if is_ours or not (self.root / ASV_CONFIG).exists() else SECOND_ASV_CONFIG

    def tracks(self, path: Path) -> bool:
        """Return whether git has a file, or any in a folder."""
        return bool(git("-C", str(self.root), "--literal-pathspecs", "ls-files", "--", str(path)))

    def ignoring_rule(self, path: Path) -> str:
        """Return the rule by which git ignores a path, or an empty string."""
        check = ("-C", str(self.root), "check-ignore")
        is_ignored = git(*check, "--", str(path))  # with --verbose, a rule of `!` is shown too
        return is_ignored and git(*check, "--verbose", "--", str(path)).partition("\t")[0]


def find(start: Path) -> Repository:
    """Find the repository around a folder, and a place for tests that a bare `pytest` collects."""
    if not (top := git("-C", str(start), "rev-parse", "--show-toplevel")):
        raise UsageError(f"git finds no repository at {start}: run git init first")
    root = Path(top)
    settings = pytest_settings(root)
    named = [os.path.relpath(root / each, root) for each in settings["testpaths"]]
    patterns = [each for each in named if each != "."] or ["tests", "test"]
    existing = (path for each in patterns for path in sorted(root.glob(each)) if path.is_dir())
    creatable = (root / each for each in patterns if re.fullmatch(r"[^*?\[.]+", each))
    folder = next(existing, None) or next(creatable, root / "tests")
    names = (each for each in settings["python_files"] if re.fullmatch(r"\w*\*\w*\.py", each))
    tests = folder.relative_to(root) / "padmm"
    baselines = Path(os.path.relpath(settings["baselines"], root))
    return Repository(root, tests, next(names, "test_*.py"), baselines)
