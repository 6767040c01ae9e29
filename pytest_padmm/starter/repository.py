"""Inspect a repository, so that the new files fit its layout."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..launch import pytest_settings
from ..launch.history import GitHistory

ASV_CONFIG = "asv.conf.json"
SECOND_ASV_CONFIG = "asv.padmm.json"  # used if the first belongs to other benchmarks


@dataclass(frozen=True)
class Repository:
    root: Path
    tests: Path  # the folder of the gated tests; this and `baselines` are relative to the root
    test_pattern: str  # such as test_*.py
    baselines: Path

    @property
    def history(self) -> GitHistory:
        return GitHistory(self.root)

    def test_file(self, name: str) -> Path:
        """Place a test under a name that no other has, since pytest may refuse two of one name."""
        file = self.test_pattern.replace("*", name)
        namesakes = {
            Path(each) for each in self.history.paths("ls-files") if Path(each).name == file
        }
        if namesakes <= {self.tests / file}:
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
        return bool(self.history.git("ls-files", "--", str(path), check=False))

    def ignoring_rule(self, path: Path) -> str:
        """Return the rule by which git ignores a path, or an empty string."""
        found = self.history.git("check-ignore", "--verbose", "--", str(path), check=False)
        rule = found.partition("\t")[0]
        return "" if re.search(r":\d+:!", rule) else rule  # a rule with `!` keeps the path


def find(start: Path) -> Repository:
    """Find the repository around a folder, and a place for tests that a bare `pytest` collects."""
    if not (top := GitHistory(start).git("rev-parse", "--show-toplevel", check=False)):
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
