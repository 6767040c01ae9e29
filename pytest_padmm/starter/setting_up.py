"""Set a repository up. Existing files are kept, and `.gitignore` is only added to."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ..compile.targets import unmet_need
from ..errors import UsageError
from . import files, hf_model, imports, installing, pins, project
from .repository import Repository
from .script import Script, missing_on_a_runner


@dataclass
class SetUp:
    record: list[str]  # the command that records the baselines, from the root
    actions: dict[Path, str] = field(default_factory=dict)  # "wrote", "kept" or "added to"
    notes: list[str] = field(default_factory=list)


def set_up(repository: Repository, hf: str | None, script: Script | None) -> SetUp:
    """Write a test of the script, of the transformers model, or else of a small model."""
    cannot_simulate, has_gpu = unmet_need("sm_90"), not unmet_need("cuda")
    if (hf or script) and cannot_simulate:
        raise UsageError(
            f"{'hf:' if hf else 'a script'} needs a simulated GPU, and {cannot_simulate}"
        )
    target, tests = "cpu" if cannot_simulate else "sm_90", str(repository.tests)
    if script:
        test = files.script_test(repository, script)
    else:
        model = hf_model.describe(hf) if hf else None
        test = files.starter_test(repository, model, for_gpus=not cannot_simulate)
    install, python = _install(repository, script), "{}.{}".format(*sys.version_info)
    folders, checkout = files.asv_folders(repository), files.checkout_settings(repository)
    workflows = files.workflows(install, python, tests, target, folders, checkout)
    wanted = {**test, **files.asv_config(repository), **workflows}
    for folder in {parent for path in wanted for parent in (repository.root / path).parents}:
        if os.path.lexists(folder) and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder")

    # With a GPU, `auto` would record nothing for the runner that has none.
    targets = [f"--padmm-target=cuda,{target}"] if has_gpu else []
    done = SetUp(["pytest", "--padmm", "--padmm-update", *targets, tests])
    done.notes += missing_on_a_runner(repository, script) if script else ()
    rules = files.ignore_rules(repository)
    for path, text in wanted.items():
        done.actions[path] = _create(repository.root / path, text)
    done.actions[Path(".gitignore")] = _ignore(repository, rules)

    if cannot_simulate:
        done.notes.append(f"with no GPU the cost is not checked, since {cannot_simulate}")
    if any(done.actions[path] == "wrote" for path in workflows):
        done.notes += install.notes
    for path, text in (test | workflows).items():
        if done.actions[path] == "kept" and repository.text(path) != text:
            done.notes.append(f"{path} differs from what init would write: delete it to get that")
    for path in [
        *wanted,
        *([script.path] if script and script.path else []),
        repository.baselines / target / "*.json",
    ]:
        if rule := repository.ignoring_rule(path):
            done.notes.append(f"CI needs {path}, which git ignores by {rule}")
    return done


def _install(repository: Repository, script: Script | None) -> installing.Install:
    root = repository.root
    path, module, folder = None, None, Path()
    if script:
        path, module, folder = script.path, script.module, script.folder
    start = path.parent if path else folder
    found = project.read(repository, start)
    sources = [
        root / each / "conftest.py" for each in (repository.tests, *repository.tests.parents)
    ]
    sources += [root / path] if path else []
    modules = [module] if module else []
    first = folder if module else start  # of the program's sys.path
    folders = [first, found.folder, found.folder / "src", Path(), repository.tests.parent]
    imported = imports.find(sources, [root / each for each in dict.fromkeys(folders)], modules)
    if not script and pins.version("transformers"):  # the test is, or may become, of such a model
        imported.installed.add("transformers")
    return installing.plan(repository, found, imported)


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
