"""The scripts in benchmarks/ fit the package. Most need a GPU or half an hour, so none is run."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import manual
import msgspec
import pytest
from conftest import ROOT, TESTS

SCRIPTS = sorted(ROOT.glob("benchmarks/*.py"))
PACKAGE = "".join(each.read_text() for each in ROOT.glob("pytest_padmm/**/*.py"))
OUR_NAMES = {"pytest_padmm", *re.findall(r"^ *(?:def|class) (\w+)", PACKAGE, re.MULTILINE)}
ERROR = re.compile(r"(.+?):(\d+): error: (.*)\[(attr-defined|call-arg|arg-type|import-not-found)\]")
STALE_SCRIPT = """\
from pytest_padmm.compile.gone import anything
from pytest_padmm.rules.gpus import CARDS
from pytest_padmm.rules.plans import Treatment
from pytest_padmm.timing.lock import GpuLock

def main():
    Treatment((0, 0, 3), way="split")
    GpuLock(print)
    GpuLock().acquire()
"""


def is_stale(line, folder):
    """Pick out a name of ours that is gone, or a call of ours with the wrong arguments."""
    if not (error := ERROR.match(line)):
        return False
    file, number, text, _ = error.groups()
    # With no annotations, mypy knows neither a string's value nor the length of an unpacked list.
    source = (folder / file).read_text().splitlines()[int(number) - 1]
    is_guess = "Literal[" in text or re.search(r"(\(|, )\*", source)
    named = re.findall(r'(?:^|(?:to|for|of|Module|named) )"(\w+)', text)
    return not is_guess and not OUR_NAMES.isdisjoint(named)


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="needs mypy")
def test_every_name_and_call_fits_the_package(tmp_path):
    """Reading torch's types takes a minute, so msgspec is the only library that mypy sees."""
    (tmp_path / "msgspec").symlink_to(Path(msgspec.__file__).parent)
    (tmp_path / "stale.py").write_text(STALE_SCRIPT)
    folders = (tmp_path, ROOT, ROOT / "benchmarks", TESTS)
    command = [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={os.devnull}"]
    command += ["--no-site-packages", "--follow-imports=silent", "--no-strict-optional"]
    done = subprocess.run(
        [*command, "--check-untyped-defs", "stale.py", *SCRIPTS],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": os.pathsep.join(map(str, folders)), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    errors = [line for line in done.stdout.splitlines() if is_stale(line, tmp_path)]
    planted = [line for line in errors if line.startswith("stale.py")]
    assert len(planted) == 5, done.stdout + done.stderr
    assert errors == planted, "\n".join(errors)


def test_the_manual_or_another_script_names_each_script():
    texts = {path: path.read_text() for path in [*manual.PAGES.values(), *SCRIPTS]}
    for script in SCRIPTS:
        others = "".join(text for path, text in texts.items() if path != script)
        assert re.search(rf"\b{script.stem}\.py|(from|import) {script.stem}\b", others), script.name
