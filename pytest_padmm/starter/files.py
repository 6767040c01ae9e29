"""Render the new files. Their paths are relative to the repository's root."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from .hf_model import HfModel
from .installing import Install
from .repository import ASV_CONFIG, Repository
from .script import Script

Files = dict[Path, str]
GATE, NIGHTLY = (Path(".github/workflows", name) for name in ("padmm.yml", "padmm-nightly.yml"))


def _render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        variable_start_string="<<",  # GitHub's expressions use the braces
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": json.dumps, "python": _python_text, "word": shlex.quote}
    return environment.get_template(f"{template}.jinja").render(values)


def _python_text(text: str) -> str:
    """Quote text as Python source, in double quotes if it is ASCII."""
    return json.dumps(text) if text.isascii() else repr(text)


def starter_test(repository: Repository, model: HfModel | None, for_gpus: bool) -> Files:
    """Render the test. Copy a config from outside the repository, so that CI needs no hub token."""
    if model is None:
        return {repository.test_file("small_model"): _render("small_model.py", for_gpus=for_gpus)}
    if model.folder and model.folder.is_relative_to(repository.root):
        folder, copied = model.folder.relative_to(repository.root), {}
    else:
        folder = repository.tests / model.name
        copied = {folder / "config.json": model.config}
    test = _render("hf_model.py", model=model, folder=os.path.relpath(folder, repository.tests))
    return {repository.test_file(model.name): test, **copied}


def script_test(repository: Repository, script: Script) -> Files:
    folder = os.path.relpath(script.folder, repository.tests)
    return {repository.test_file(script.name): _render("script.py", script=script, folder=folder)}


def asv_config(repository: Repository) -> Files:
    name = repository.asv_config
    values = {"project": repository.root.name, "tests": str(repository.tests)}
    return {Path(name): _render("asv.conf.json", folder=_asv_folder(name), **values)}


def asv_folders(repository: Repository) -> dict[str, str]:
    """Return where asv writes `env`, `results` and `html`. An existing config decides."""
    config, names = repository.asv_config, ("env", "results", "html")
    if (repository.root / config).exists():
        return {name: repository.asv_setting(config, f"{name}_dir") or name for name in names}
    return {name: f"{_asv_folder(config)}/{name}" for name in names}


def _asv_folder(config: str) -> str:
    return ".asv" if config == ASV_CONFIG else ".asv/padmm"


def ignore_rules(repository: Repository) -> list[str]:
    folders = (Path(each) for each in asv_folders(repository).values())
    rules = (".asv/" if each.is_relative_to(".asv") else f"/{each}/" for each in folders)
    return list(dict.fromkeys([*rules, ".benchmarks/", "__pycache__/"]))


def workflows(
    install: Install,
    python: str,
    tests: str,
    target: str,
    folders: dict[str, str],
    checkout: Sequence[str] = (),
) -> Files:
    """Render both workflows. `target` is for a runner with no GPU; `checkout` has more settings."""
    values = {"install": install, "python": python, "tests": tests, "target": target}
    return {
        path: _render(path.name, checkout=checkout, **values, **folders) for path in (GATE, NIGHTLY)
    }


def checkout_settings(repository: Repository) -> list[str]:
    settings = ["submodules: recursive"] if repository.text(".gitmodules") else []
    return (
        [*settings, "lfs: true"] if "filter=lfs" in repository.text(".gitattributes") else settings
    )
