"""The commands with which a workflow installs projects of each kind."""

import subprocess
from pathlib import Path

import pytest

from pytest_padmm.starter import imports, installing, pins, project
from pytest_padmm.starter.repository import Repository

PROJECT = '[project]\nname = "ours"\ndependencies = ["torch"]\n'
BUILT = '[build-system]\nrequires = ["hatchling"]\n'
POETRY = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\ntorch = "^2.11"\n'
BUILDS = """
[project]
name = "ours"
optional-dependencies = {cpu = ["torch"], gpu = ["torch", "triton"]}
[tool.uv]
sources.torch = [{index = "a", extra = "cpu"}, {index = "b", extra = "gpu"}]
index = [
    {name = "a", url = "https://download.pytorch.org/whl/cpu"},
    {name = "b", url = "https://download.pytorch.org/whl/cu126/"},
]
"""
CU126 = "torch==2.14.1+cu126 --index-url https://download.pytorch.org/whl/cu126"


def lock(*versions):
    return "".join(f'[[package]]\nname = "torch"\nversion = "{each}"\n' for each in versions)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plan for some files, on a machine that has this torch."""

    def planned(files, torch="2.14.1", imported=(), start=""):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(pins, "version", lambda name: torch if name == "torch" else "1.0")
        monkeypatch.setattr(pins, "is_from_elsewhere", lambda name: "+" in pins.version(name))
        repository = Repository(tmp_path, Path(), "", Path())
        found = project.read(repository, Path(start))
        return installing.plan(repository, found, imports.Imports(set(imported)))

    return planned


def commands(install):
    *arguments, _ = install.arguments  # the last is this package
    return "\n".join([*install.commands, " ".join(["pip install", *arguments])])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "pip install torch==2.14.1"),
        ({"requirements.txt": "torch>=2"}, "pip install -r requirements.txt torch==2.14.1"),
        ({"pyproject.toml": PROJECT + BUILT}, "pip install -e . torch==2.14.1"),
        ({"setup.py": "setup()", "pyproject.toml": "[tool.ruff]"}, "pip install -e . torch=="),
        ({"pyproject.toml": BUILT}, "pip install torch==2.14.1"),
        ({"pyproject.toml": PROJECT}, '"$VIRTUAL_ENV" --inexact\npip install torch==2.14.1'),
        ({"pyproject.toml": PROJECT + BUILT, "uv.lock": lock("2.14.1")}, "--inexact --locked"),
        ({"pyproject.toml": POETRY}, 'poetry" install --no-interaction --no-root\n'),
        ({"pyproject.toml": POETRY, "poetry.lock": "# by Poetry 1.8.3 and"}, "poetry==1.8.3\n"),
        ({"pyproject.toml": PROJECT + POETRY, "ours/a.py": ""}, "install --no-interaction\n"),
    ],
)
def test_a_project_is_installed_by_its_own_tool(files, expected, plan):
    assert expected in commands(plan(files))


def test_a_project_in_a_folder_and_a_member_of_a_workspace(plan):
    files = {"a b/pyproject.toml": PROJECT + BUILT, "a b/job/requirements.txt": "#"}
    assert "-r 'a b/job/requirements.txt' -e './a b'" in commands(plan(files, start="a b/job"))
    files = {"pyproject.toml": "[tool.uv.workspace]", "uv.lock": lock("2.14.1")}
    assert "--locked '--project=a b'" in commands(plan(files, start="a b/job"))


@pytest.mark.parametrize(
    ("files", "torch"),
    [
        ({"requirements.txt": "-r a/b.txt", "a/b.txt": "Torch==2.14.1 # why"}, "2.14.1"),
        ({"pyproject.toml": POETRY, "poetry.lock": lock("2.14.1")}, "2.14.1"),
        ({"pyproject.toml": BUILDS, "uv.lock": lock("2.14.1+cpu", "2.14.1+cu126")}, "2.14.1+cu126"),
    ],
)
def test_a_projects_own_pin_decides_so_that_an_upgrade_is_tested(files, torch, plan):
    found = commands(plan(files, torch))
    assert "torch==" not in found
    assert ("--extra=gpu" in found, "--extra=cpu" in found) == ("+" in torch, False)


@pytest.mark.parametrize("listed", ["torch", "torch==2.14.1", "torch==2.14.1+cu126"])
def test_a_build_comes_from_its_index(listed, plan):
    found = commands(plan({"requirements.txt": listed}, "2.14.1+cu126"))
    assert found.endswith(f"{CU126}\npip install -r requirements.txt torch==2.14.1+cu126")


@pytest.mark.parametrize(("locked", "status"), [("2.14.1", 0), ("2.14.10", 1)])
def test_another_build_replaces_the_locked_one_until_the_lock_moves(locked, status, plan):
    install = plan({"pyproject.toml": PROJECT, "uv.lock": lock("2.14.1")}, "2.14.1+cu126")
    assert any("asks for torch 2.14.1, and 2.14.1+cu126 is" in each for each in install.notes)
    *_, guard, error, replacement = install.commands
    assert replacement.endswith(CU126)
    shell = f"python() {{ echo Version: {locked}; }}\n{guard}\n{error}"
    assert (
        subprocess.run(["bash", "-e", "-c", shell], stdout=subprocess.DEVNULL).returncode == status
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": f"{PROJECT}optional-dependencies.a = ['einops']\n{BUILT}"}, "'.[a]'"),
        ({"pyproject.toml": f"{PROJECT}[dependency-groups]\na = ['einops']"}, "--group=a"),
        (
            {"pyproject.toml": f"{PROJECT}[dependency-groups]\na = ['einops>1']\n{BUILT}"},
            "einops>1",
        ),
        ({"pyproject.toml": f"{POETRY}[tool.poetry.extras]\na = ['einops']"}, "--extras=a"),
        (
            {"requirements-a.txt": "einops", "requirements-b.txt": "x"},
            "-r requirements-a.txt torch",
        ),
        ({"setup.py": "setup(install_requires=['a[b]', 'einops'])"}, "-e . torch"),
    ],
)
def test_the_part_of_a_project_that_has_an_import_is_installed(files, expected, plan):
    found = commands(plan(files, imported=["einops"]))
    assert expected in found
    assert "einops==" not in found


def test_it_says_what_it_could_not_work_out(plan):
    install = plan({"environment.yml": "#"}, "2.15.0a0+git123", imported=["einops"])
    assert commands(install) == "pip install 'torch==2.15.*' einops==1.0"
    for cause in ("where torch 2.15.0a0+git123 is from", "lists einops", "read environment.yml"):
        assert any(cause in note for note in install.notes)


def test_imports_are_followed_through_the_repository(tmp_path):
    files = {
        "train.py": "import os, ours.model\nfrom other import a\ndef f():\n    import no_such",
        "ours/__init__.py": "from . import layers",
        "ours/layers.py": "import yaml, train",
        "ours/model.py": "from .layers import x\nimport numpy.linalg",
        "ours/unused.py": "import scipy",
        "other/a.py": "not Python (",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = imports.find([tmp_path / "train.py"], [tmp_path])
    assert (found.installed, found.missing) == ({"numpy", "pyyaml"}, {"no_such"})
