"""The rules of the source tree."""

import ast
import collections
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

from pytest_padmm._torch import manifest
from pytest_padmm._torch.pad_mm import SHOULD_PAD
from pytest_padmm.cli import main

PACKAGE = sorted(ROOT.glob("pytest_padmm/**/*.py"))
PYTHONS_OWN = {"_asdict", "_fields", "_getframe", "_make", "_replace"}
PRIVATE_PATH = re.compile(r"\b(torch|triton)([\w.]*[.:]_[a-zA-Z]|[\w.]*:[\w.]*$)")


def private_names(source):
    """Attributes that the file does not define itself, imports, and names given as text."""
    nodes = list(ast.walk(ast.parse(source)))
    prose = {node.value for node in nodes if isinstance(node, ast.Expr)}
    own = PYTHONS_OWN | {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "super()")}
    names = [node.attr for node in attributes]
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            names += (arg.value for arg in node.args[1:2] if isinstance(arg, ast.Constant))
    yield from (name for name in names if re.match("_[a-zA-Z]", name) and name not in own)

    for node in nodes:
        texts = []
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in prose:
            texts = [node.value]
        elif isinstance(node, ast.Import):
            texts = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            texts = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from filter(PRIVATE_PATH.search, texts)


@pytest.mark.parametrize(
    "line",
    [
        "torch._dynamo.reset()",
        "aten._int_mm",
        "op._schema",
        "getattr(fn, '_torchdynamo_orig_callable')",
        "import torch._inductor.config",
        "from torch import _dynamo",
        "from torch.utils._pytree import tree_map",
        "Private('torch.cuda:_sleep')",
        "Private('triton.testing:do_bench')",
        "mock.patch('torch._inductor.config.shape_padding')",
    ],
)
def test_a_private_name_is_seen(line):
    assert list(private_names(line))


def test_only_one_folder_has_the_private_names_of_torch():
    sources = [path for path in [*PACKAGE, *ROOT.glob("suites/*.py")] if "_torch" not in path.parts]
    found = {(path.name, name) for path in sources for name in private_names(path.read_text())}
    assert found == {("deferred.py", "_excinfo"), ("fixture_order.py", "_fixtureinfo")}  # pytest's


def test_the_installed_torch_has_every_private_name():
    assert SHOULD_PAD in manifest.names()
    assert manifest.moved() == []


def test_doctor_lists_all_that_moved_at_once(monkeypatch, capsys):
    monkeypatch.delattr("torch._inductor.fx_passes.pad_mm.should_pad")
    monkeypatch.delattr("torch._inductor.ir.Layout._pad_strides")
    monkeypatch.setattr("pytest_padmm.cli.doctor.TARGETS", ("cpu",))
    assert main(["doctor"]) == 1
    assert capsys.readouterr().out.splitlines()[1:3] == [
        "  torch._inductor.fx_passes.pad_mm.should_pad",
        "  torch._inductor.ir.Layout._pad_strides",
    ]


def test_a_type_name_has_one_meaning():
    homes = collections.defaultdict(list)
    for path in PACKAGE:
        for node in ast.parse(path.read_text()).body:
            # An alias of a plain name is a released name that stays.
            aliases = isinstance(node, ast.Assign) and isinstance(node.value, ast.Subscript)
            if isinstance(node, ast.ClassDef) or aliases:
                name = ast.unparse(node.targets[0]) if aliases else node.name
                homes[name.lstrip("_")].append(path.name)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_imports_point_down_with_no_cycle():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    if not command[0].exists():
        pytest.skip("needs import-linter")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "4 kept, 0 broken" in done.stdout, done.stdout
