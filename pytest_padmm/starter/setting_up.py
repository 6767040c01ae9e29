"""Set a repository up. Existing files are kept, and `.gitignore` is only added to."""

import importlib.metadata
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ..compile.targets import unmet_need
from ..errors import UsageError
from . import files, hf_model, pins
from .repository import Repository


@dataclass
class SetUp:
    record: list[str]  # the command that records the baselines, from the root
    actions: dict[Path, str] = field(default_factory=dict)  # "wrote", "kept" or "added to"
    notes: list[str] = field(default_factory=list)


def set_up(repository: Repository, hf: str | None) -> SetUp:
    cannot_simulate, has_gpu = unmet_need("sm_90"), not unmet_need("cuda")
    if hf and cannot_simulate:
        raise UsageError(f"hf: needs a simulated GPU, and {cannot_simulate}")
    model = hf_model.describe(hf) if hf else None
    target, tests = "cpu" if cannot_simulate else "sm_90", str(repository.tests)
    url, python = pins.own_url(), "{}.{}".format(*sys.version_info)
    release = "@ $padmm_url" if url else f"== {importlib.metadata.version(pins.NAME)}"
    requirements = [*pins.libraries(), f'"{pins.NAME}[asv] {release}"']
    requirements += repository.own_requirements
    wanted = {
        **files.starter_test(repository, model, for_gpus=not cannot_simulate),
        **files.asv_config(repository),
        **files.workflows(requirements, python, tests, target, files.asv_folders(repository), url),
    }
    for folder in {parent for path in wanted for parent in (repository.root / path).parents}:
        if os.path.lexists(folder) and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder")

    # With a GPU, `auto` would record nothing for the runner that has none.
    targets = [f"--padmm-target=cuda,{target}"] if has_gpu else []
    done = SetUp(["pytest", "--padmm", "--padmm-update", *targets, tests])
    rules = files.ignore_rules(repository)
    for path, text in wanted.items():
        done.actions[path] = _create(repository.root / path, text)
    done.actions[Path(".gitignore")] = _ignore(repository, rules)

    if cannot_simulate:
        done.notes.append(f"with no GPU the cost is not checked, since {cannot_simulate}")
    if url and done.actions[files.GATE] == "wrote":
        done.notes.append(_url_note(url))
    for path in [*wanted, repository.baselines / target / "*.json"]:
        if rule := repository.ignoring_rule(path):
            done.notes.append(f"CI needs {path}, which git ignores by {rule}")
    return done


def _url_note(url: str) -> str:
    if url.removeprefix("git+").startswith("file:"):
        return (
            f"the workflows install {url}, which is on this machine: "
            "put a URL that the runner can reach in the repository secret PADMM_URL"
        )
    return (
        f"the workflows install {url}, with no credential: "
        "if it needs one, put the whole URL with it in the repository secret PADMM_URL"
    )


def _create(path: Path, text: str) -> str:
    if os.path.lexists(path):
        return "kept"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return "wrote"


def _ignore(repository: Repository, rules: list[str]) -> str:
    text = repository.text(".gitignore")
    present = {line.strip().strip("/") for line in text.splitlines()}
    missing = [rule for rule in rules if rule.strip("/") not in present]
    if not missing:
        return "kept"
    with (repository.root / ".gitignore").open("a", encoding="utf-8") as file:
        if text:
            file.write("\n")
        file.write("\n".join(["# pytest-padmm", *missing, ""]))
    return "added to" if text else "wrote"
