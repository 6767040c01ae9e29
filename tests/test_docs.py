"""The manual's examples run, and its commands, options and links exist."""

import doctest
import re
import shlex

import manual
import pytest
import torch
from conftest import DATA, TARGET

from pytest_padmm import cli
from pytest_padmm.audit.inputs import shapes_table
from pytest_padmm.plugin.config import options
from pytest_padmm.production.plans import plan_file

COMMANDS = [line for block in manual.blocks("sh") for line in block.splitlines()]
LINKED_PAGES = manual.PAGES | {
    name: manual.ROOT / name for name in ("CHANGELOG.md", "examples/llama/README.md")
}


def examples(word):
    return [block for block in manual.blocks("python") if word in block]


def test_each_python_block_is_one_that_is_run():
    assert len(examples("")) == len(
        examples("def test_") + examples("class ") + examples("pinned(")
    )


@pytest.mark.gpu
def test_the_example_tests_are_recorded_and_pass(project):
    untimed = [text for text in examples("def test_") if "gpu_benchmark" not in text]
    modules = {f"test_{n}": f"import pytest, torch\n{text}" for n, text in enumerate(untimed)}
    project.write(**modules)
    result = project.run("--padmm", "--padmm-update", target=TARGET)
    assert result.ret == 0
    for_cuda = [text for text in untimed if 'targets=["sm_90"]' not in text]
    assert result.parseoutcomes()["passed"] >= {"cuda": len(for_cuda), "sm_90": 4, "cpu": 1}[TARGET]


@pytest.mark.gpu
def test_the_latency_example(project):
    """Run it without --padmm, since other tests on the GPU would make a timing inconclusive."""
    (text,) = examples("gpu_benchmark")
    project.write(test_a=f"import torch\n{text}")
    result = project.run(target=TARGET)
    assert result.parseoutcomes()["passed" if TARGET == "cuda" else "skipped"]
    assert result.ret == 0


@pytest.mark.gpu
def test_the_conformance_example(project):
    (text,) = examples("class ")
    project.write(test_a=f"import pytest\n{text}")
    result = project.run("-k", "refuse", target=TARGET)
    assert result.parseoutcomes()["passed" if TARGET == "cuda" else "skipped"]
    assert result.ret == 0


@pytest.mark.filterwarnings("ignore::pytest_padmm.PlanWarning")
def test_the_pinned_example(project):
    (text,) = examples("pinned(")
    plan_file.write(project.path / "plan.json", plan_file.read(DATA / "first_plan.json"))
    exec(text, names := {})
    a = torch.ones(5, 5)
    assert names["compile_for_production"](torch.mm)(a, a).equal(5 * a)


def test_the_interactive_examples():
    text = "\n".join(manual.blocks("pycon"))
    failed, tried = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, "", "", 0)
    )
    assert (failed, bool(tried)) == (0, True)


def test_the_configuration_example(pytester):
    pytester.makepyprojecttoml(*manual.blocks("toml"))
    chosen = options.read(pytester.parseconfig())
    assert (chosen.targets, chosen.threshold) == (["sm_90"], 5)


def test_the_table_of_shapes(tmp_path):
    (tmp_path / "a.csv").write_text(*manual.blocks("csv"))
    assert (
        str(shapes_table.read(tmp_path / "a.csv", pytest.fail)[0].signature)
        == "512x4096x32001 bfloat16 NT"
    )


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_is_understood(line, pytester):
    program, *words = shlex.split(line.partition(" -- ")[0], comments=True)
    if program == "padmm":
        assert cli.parser().parse_args(words).run
    elif program == "pytest":
        assert pytester.parseconfig(*words).option.padmm
    else:
        assert program == "make"
        assert f"\n{words[0]}:" in (manual.ROOT / "Makefile").read_text()


def test_the_reference_has_every_option(pytester):
    declared = set(re.findall(r"--padmm[\w-]*", pytester.runpytest("--help").stdout.str()))
    assert declared == set(re.findall(r"--padmm[\w-]*", manual.PAGES["reference.md"].read_text()))


@pytest.mark.parametrize("page", LINKED_PAGES.values(), ids=LINKED_PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", each.replace(" ", "-")) for each in headings]
