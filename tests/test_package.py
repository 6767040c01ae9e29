"""The wheel, and what the package loads."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from conftest import NO_OTHER_PLUGINS, ROOT

SUITE = ["--padmm", "--padmm-target=cpu", "--padmm-suite=shape_cases", "-k", "mm_all_odd"]
LIST_SLOW_IMPORTS = """
import sys

def pytest_unconfigure():
    print("loaded:", sorted({"scipy.stats", "matplotlib"} & set(sys.modules)))
"""


def output(*command, cwd=ROOT):
    variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    variables["PYTEST_ADDOPTS"] = NO_OTHER_PLUGINS
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_one_package_with_its_types_and_licence(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"pytest_padmm"}
    assert "pytest_padmm/py.typed" in names
    assert "pytest_padmm/report/templates/report.html" in names
    assert any(name.endswith("/LICENSE") for name in names)


def test_installed_it_passes_with_its_own_baselines_and_never_writes_to_them(wheel, tmp_path):
    """The new environment borrows this one's libraries, and nothing of the checkout."""
    venv.create(home := tmp_path / "environment")
    python, (packages,) = home / "bin" / "python", home.glob("lib/*/site-packages")
    output(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (project := tmp_path / "project").mkdir()
    (project / "conftest.py").write_text(LIST_SLOW_IMPORTS)

    def shipped():
        return {path: path.stat().st_mtime_ns for path in packages.rglob("*.json")}

    where = output(python, "-c", "import pytest_padmm as p; print(p.__file__)", cwd=project)
    assert where.startswith(str(packages))
    before = shipped()
    shown = output(python, "-m", "pytest", *SUITE, "--padmm-missing=fail", cwd=project)
    assert "padding checks: 1 same" in shown
    update = ["--padmm-update", "--padmm-report=a.md"]
    assert "loaded: []" in output(python, "-m", "pytest", *SUITE, *update, cwd=project)
    assert shipped() == before
    assert len(list(project.glob("baselines/cpu/torch-*/suites/test_shape_cases.json"))) == 1
    assert "nightly" in output(home / "bin" / "padmm", "--help", cwd=project)
