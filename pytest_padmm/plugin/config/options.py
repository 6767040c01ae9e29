"""Command-line options and the matching ini settings."""

import argparse
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pytest

from ...report import SUFFIXES
from ...rules.gpus import TARGETS

if TYPE_CHECKING:
    from .base_request import BaseRequest

_THRESHOLD = "3"  # the default, in percent


class Options(NamedTuple):
    gate: bool
    suites: list[str]
    nightly: bool
    targets: list[str]
    baselines: Path
    update: bool
    update_new: bool
    missing: str
    threshold: float
    reports: list[Path]
    watch: bool
    explain: bool
    inconclusive: str
    autotuner: str
    shard: tuple[int, int] | None
    missing_is_new: bool = False  # `padmm nightly` compares such a check with an earlier commit
    base: str | None = None
    at_base: "BaseRequest | None" = None  # set in the pytest that `base` starts


KEY = pytest.StashKey[Options]()
VARIABLES = pytest.StashKey[dict[str, str]]()  # the environment, before a conftest could change it


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("padmm", "the cost, padding and latency of compiled steps")

    def add(flag: str, help: str, metavar: str = "", repeatable: bool = False) -> None:
        """Add an option and its ini setting. Without a `metavar` it is a switch."""
        ini_type: Literal["args", "string", "bool"]
        if repeatable:
            ini_type = "args"
            group.addoption(flag, help=f"{help} (repeatable)", action="append", metavar=metavar)
        elif metavar:
            ini_type = "string"
            group.addoption(flag, help=help, metavar=metavar)
        else:
            ini_type = "bool"
            group.addoption(flag, help=help, action="store_true", default=None)
        parser.addini(flag[2:].replace("-", "_"), f"default for {flag}", type=ini_type)

    add("--padmm", "compare with baselines, measure latency, print a summary")
    add("--padmm-suite", "add a shipped suite, or all", "NAME", repeatable=True)
    add("--padmm-nightly", "also run the tests marked nightly=True")
    add("--padmm-target", f"auto (default), {', '.join(TARGETS)}", "NAME", repeatable=True)
    add("--padmm-baselines", "default: baselines under the rootdir", "DIR")
    add("--padmm-base", "also judge each check against the merge base of HEAD and REV", "REV")
    add("--padmm-missing", "with no baseline; default: fail if CI is set, else skip", "fail|skip")
    add("--padmm-inconclusive", "with no verdict; default: skip", "fail|skip")
    add("--padmm-autotuner", "autotune repeatably (default) or as in production", "steady|stock")
    add("--padmm-shard", "this run is one of N, which padmm merge judges", "I/N")
    add("--padmm-threshold", f"smallest slowdown that fails; default: {_THRESHOLD}", "PERCENT")
    add("--padmm-report", "write a .json, .md or .html report", "FILE", repeatable=True)
    add("--padmm-watch", "gate every torch.compile of other tests too")
    add("--padmm-explain", "find the setting that fixes each failed value check")
    group.addoption("--padmm-update", action="store_true", help="record selected tests' baselines")
    group.addoption("--padmm-update-new", action="store_true", help="record only missing baselines")
    group.addoption("--padmm-missing-is-new", action="store_true", help=argparse.SUPPRESS)
    group.addoption("--padmm-at-base", help=argparse.SUPPRESS)


def read(config: pytest.Config) -> Options:
    def value(name: str) -> Any:
        given = config.getoption(name)
        return _ini(config, name) if given is None else given

    start = config.invocation_params.dir if config.getoption("padmm_report") else config.rootpath
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    chosen = Options(
        gate=value("padmm"),
        suites=_split_names(value("padmm_suite")),
        nightly=value("padmm_nightly"),
        targets=_split_names(value("padmm_target")) or ["auto"],
        baselines=baselines_folder(config, config.getoption("padmm_baselines")),
        update=config.getoption("padmm_update"),
        update_new=config.getoption("padmm_update_new"),
        missing=(value("padmm_missing") or ("fail" if in_ci else "skip")).lower(),
        threshold=parse_percent(value("padmm_threshold") or _THRESHOLD, "--padmm-threshold"),
        reports=[start / Path(name).expanduser() for name in value("padmm_report")],
        watch=value("padmm_watch"),
        explain=value("padmm_explain"),
        inconclusive=(value("padmm_inconclusive") or "skip").lower(),
        autotuner=(value("padmm_autotuner") or "steady").lower(),
        shard=_parse_shard(value("padmm_shard")),
        missing_is_new=config.getoption("padmm_missing_is_new") and not value("padmm_missing"),
        base=value("padmm_base") or None,
    )
    if request := config.getoption("padmm_at_base"):
        return _at_base(chosen, Path(request))
    if config.getoption("padmm_base") == "":
        raise pytest.UsageError("--padmm-base needs a revision, such as origin/main")
    for path in chosen.reports:
        check_choice(path.suffix.lower(), SUFFIXES, f"--padmm-report {path.name}")
    for name in ("padmm_report", "padmm_watch", "padmm_shard", "padmm_base"):
        if config.getoption(name) and not chosen.gate:
            raise pytest.UsageError(f"--{name.replace('_', '-')} needs --padmm as well")
    for target in chosen.targets:
        check_choice(target, ("auto", *TARGETS), "--padmm-target")
    check_choice(chosen.missing, ("fail", "skip"), "--padmm-missing")
    check_choice(chosen.inconclusive, ("fail", "skip"), "--padmm-inconclusive")
    check_choice(chosen.autotuner, ("steady", "stock"), "--padmm-autotuner")
    if "\0" in str(chosen.baselines):
        raise pytest.UsageError("--padmm-baselines: the name holds a NUL")
    if chosen.update and chosen.update_new:
        raise pytest.UsageError("give --padmm-update or --padmm-update-new, not both")
    if (chosen.update or chosen.update_new) and not chosen.gate:
        raise pytest.UsageError("updating baselines needs --padmm as well")
    if chosen.gate and chosen.baselines.exists() and not chosen.baselines.is_dir():
        raise pytest.UsageError(f"--padmm-baselines: {chosen.baselines} is not a folder")
    return chosen


def _at_base(chosen: Options, path: Path) -> Options:
    """Return the options that make the base measure each check, and write only its report."""
    from msgspec.structs import asdict

    from . import base_request

    request = base_request.read(path, base_request.BaseRequest)
    return chosen._replace(
        **asdict(request.settings),
        gate=True,
        suites=[],
        update=True,
        update_new=False,
        missing="skip",
        reports=[Path(request.folder, "report.json")],
        explain=False,
        inconclusive="skip",
        base=None,
        at_base=request,
    )


def is_dry_run(config: pytest.Config) -> bool:
    names = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
    return any(config.getoption(name, False) for name in names)


def _ini(config: pytest.Config, name: str) -> Any:
    """Read a setting. In native TOML, also take a number for text, or one name for a list."""
    try:
        return config.getini(name)
    except (TypeError, pytest.UsageError) as error:
        if config.inipath is None or config.inipath.suffix != ".toml":
            raise
        import tomllib

        settings = tomllib.loads(config.inipath.read_text(encoding="utf-8"))
        given = (settings.get("pytest") or settings["tool"]["pytest"]).get(name)
        if name == "padmm_threshold" and type(given) in (int, float):
            return str(given)
        if name in ("padmm_suite", "padmm_target", "padmm_report") and isinstance(given, str):
            return [given]
        raise pytest.UsageError(str(error)) from None


def check_choice(value: object, choices: tuple[str, ...], where: str) -> None:
    if value not in choices:
        raise pytest.UsageError(
            f"{where}: unknown value {value!r}; choose from {', '.join(choices)}"
        )


def parse_percent(value: object, where: str) -> float:
    try:
        number = float(str(value).removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise pytest.UsageError(f"{where}: expected a percentage such as 3 or 2.5, got {value!r}")
    return number


def _split_names(values: list[str]) -> list[str]:
    names = (name.strip().lower() for value in values for name in value.split(","))
    return list(dict.fromkeys(filter(None, names)))


def _parse_shard(text: str) -> tuple[int, int] | None:
    if not text:
        return None
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise pytest.UsageError(f"--padmm-shard is like 2/4, counted from 1; got {text!r}")
    return int(found[1]), int(found[2])


def baselines_folder(config: pytest.Config, given: str | None) -> Path:
    if given:
        return config.invocation_params.dir / Path(given).expanduser()
    return config.rootpath / Path(_ini(config, "padmm_baselines") or "baselines").expanduser()
