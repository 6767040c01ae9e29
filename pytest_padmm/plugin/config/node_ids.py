"""Name tests in baselines the same way, wherever pytest was started."""

import collections
import os
import shlex
from pathlib import Path

import pytest

from ...files import printable
from . import options, shipped

ROOT = pytest.StashKey[Path]()
_CONFIG_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")


def project_root(config: pytest.Config) -> Path:
    """Return the rootdir, corrected if pytest took `--padmm-baselines DIR` for a test path.

    pytest does so for a folder that exists, so the rootdir would move once a baseline is recorded.
    """
    start = config.invocation_params.dir
    with_values = {"--padmm-baselines", "--padmm-report", "--padmm-base"}
    may_be_mistaken = with_values & set(config.invocation_params.args)
    if not may_be_mistaken or config.inipath or config.getoption("rootdir"):
        return config.rootpath
    given = [(start / arg.split("::")[0]).resolve() for arg in config.args]
    own = [path for path in given if not path.is_relative_to(shipped.root() / "suites")]
    common = Path(os.path.commonpath(own or [start]))
    for folder in (common, *common.parents):
        if any((folder / name).is_file() for name in _CONFIG_FILES):
            return folder
    return start if common.is_relative_to(start) else config.rootpath


def module_name(config: pytest.Config, path: Path) -> str:
    suites = shipped.root() / "suites"
    if path.resolve().is_relative_to(suites):
        return path.resolve().relative_to(suites.parent).as_posix()
    return printable(Path(os.path.relpath(path, config.stash[ROOT])).as_posix())


def root_from_baselines(config: pytest.Config) -> str | None:
    """Return the rootdir relative to the baselines, which several rootdirs may share."""
    folder = config.stash[options.KEY].baselines
    relative = Path(os.path.relpath(config.stash[ROOT].resolve(), folder.resolve())).as_posix()
    return None if relative == ".." else printable(relative)


def whole_modules(config: pytest.Config, items: list[pytest.Item]) -> dict[str, list[str]]:
    """Return the tests of each module that was not narrowed by an id or by `--lf`."""
    if config.getoption("lf", False):
        return {}
    start = config.invocation_params.dir
    narrowed = {(start / arg.split("::")[0]).resolve() for arg in config.args if "::" in arg}
    if narrowed and config.getoption("pyargs"):
        return {}
    by_path = collections.defaultdict(list)
    for item in items:
        by_path[item.path].append(test_name(item))
    return {
        module_name(config, path): tests
        for path, tests in by_path.items()
        if path.resolve() not in narrowed
    }


def is_deleted(config: pytest.Config, module: str) -> bool:
    """Return whether a module has gone from a folder that this run searched."""
    path = (config.stash[ROOT] / module).resolve()
    searched = ((config.invocation_params.dir / arg).resolve() for arg in config.args)
    if path.exists() or (module.startswith("suites/") and (shipped.root() / module).exists()):
        return False
    return any(path.is_relative_to(folder) for folder in searched)


def test_name(item: pytest.Item) -> str:
    """Return the test's id within its file."""
    chain = item.listchain()
    files = (index for index, node in enumerate(chain) if isinstance(node, pytest.File))
    return printable("::".join(node.name for node in chain[max(files, default=0) + 1 :]))


def key(item: pytest.Item) -> str:
    """Return `<module>::<test>`, which names the same test at the base."""
    return f"{module_name(item.config, item.path)}::{test_name(item)}"


def update_command(item: pytest.Item, flag: str) -> str:
    """Return the command that records this test's baselines."""
    config, chosen = item.config, item.config.stash[options.KEY]
    command = ["pytest", "--padmm", flag]
    if chosen.nightly:
        command.append("--padmm-nightly")
    if chosen.watch:
        command.append("--padmm-watch")
    command += (f"--padmm-target={name}" for name in config.getoption("padmm_target") or ())
    if chosen.autotuner == "stock":
        command.append("--padmm-autotuner=stock")
    if folder := config.getoption("padmm_baselines"):
        command.append(f"--padmm-baselines={folder}")
    path = Path(os.path.relpath(item.path, config.invocation_params.dir))
    if path.parts[0] == "..":
        command.append(f"--rootdir={config.stash[ROOT]}")
    return shlex.join([*command, f"{path}::{test_name(item)}"])
