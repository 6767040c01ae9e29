"""The suites and baselines that come with the package."""

from pathlib import Path

import pytest

from . import options


def root() -> Path:
    """Return their folder: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "shipped" if (package / "shipped").is_dir() else package.parent


def suite_files(names: list[str]) -> list[Path]:
    suites = {path.stem.removeprefix("test_"): path for path in root().glob("suites/test_*.py")}
    wanted = [name.replace("-", "_") for name in names]
    for name in wanted:
        options.check_choice(name, ("all", *sorted(suites)), "--padmm-suite")
    return [path for name, path in sorted(suites.items()) if name in wanted or "all" in wanted]


def add_suites(config: pytest.Config, names: list[str]) -> None:
    if not names:
        return
    given = [(config.invocation_params.dir / arg).resolve() for arg in config.args]
    for path in suite_files(names):
        if not any(place in (path, path.parent) for place in given):
            config.args.append(str(path))
