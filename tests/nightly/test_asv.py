"""asv itself, on a repository of six commits. With no GPU, the slowed kernel goes unseen."""

import itertools
import json
import re

import browser
import pytest
import torch
from conftest import TARGET
from scratch_repository import Repository

pytestmark = pytest.mark.gpu
WITH_HISTORY = pytest.mark.xdist_group("asv")
LOSES_PADDING, SLOWS = 2, 4
BAD = {LOSES_PADDING, SLOWS} if TARGET == "cuda" else {LOSES_PADDING}


def six_commits(folder):
    repository = Repository(folder, TARGET)
    repository.record()
    commits = [
        repository.commit(),
        repository.commit("tests/test_model.py", "    run.assert", "    # why\n    run.assert"),
        repository.commit(old="PADDING = True", new="PADDING = False"),
        repository.commit(old="x @ w", new="torch.mm(x, w)"),
        repository.commit(old="EXTRA_ROWS = 0", new="EXTRA_ROWS = 1408"),
        repository.commit("tests/test_model.py", "\n", "\n'''The model.'''\n"),
    ]
    return repository, commits


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The repository and its commits, each measured and published."""
    repository, commits = six_commits(tmp_path_factory.mktemp("history"))
    status, shown = repository.run("asv", "run", "ALL", "--record-samples")
    assert status == 0
    assert shown.count("padmm: measuring") == len(commits)
    assert repository.run("asv", "publish")[0] == 0
    return repository, commits


def worse(table):
    return set(re.findall(r"^\| [+!] .*\| (\w+)\.\w+\.track_value", table, re.MULTILINE))


@WITH_HISTORY
def test_compare_flags_exactly_the_bad_commits(history):
    repository, commits = history
    flagged = {}
    for number, pair in enumerate(itertools.pairwise(commits), 1):
        table = repository.run("asv", "compare", "--factor=1.05", *pair)[1]
        assert "padded_products.model_head" in table
        flagged[number] = worse(table)
    assert {number for number, measures in flagged.items() if measures} == BAD
    assert {"changed_decisions", "unpadded_products"} <= flagged[LOSES_PADDING]
    assert flagged[SLOWS] == ({"latency", "slowdowns"} if SLOWS in BAD else set())


@pytest.mark.parametrize("number", sorted(BAD))
def test_continuous_exits_1_on_a_bad_commit(number, tmp_path):
    repository, commits = six_commits(tmp_path)
    status, shown = repository.run("asv", "continuous", commits[number])
    assert status == 1
    assert worse(shown) & {"changed_decisions", "slowdowns"}


@WITH_HISTORY
def test_the_site_lists_exactly_the_bad_commits(history):
    repository, commits = history
    index = json.loads((repository.path / ".asv" / "html" / "index.json").read_text())
    regressions = json.loads((repository.path / ".asv" / "html" / "regressions.json").read_text())
    revisions = {str(jump[1]) for each in regressions["regressions"] for jump in each[-1]}
    assert {commits.index(index["revision_to_hash"][each]) for each in revisions} == BAD
    assert index["params"]["torch"] == [torch.__version__]
    assert index["params"]["gpu"] == [
        torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    ]


@WITH_HISTORY
def test_the_site_opens_in_a_browser(history):
    site = history[0].path / ".asv" / "html"
    benchmarks = json.loads((site / "index.json").read_text())["benchmarks"]
    name = next(name for name in benchmarks if name.startswith("changed_decisions."))
    with browser.serving_asv_site(site) as address:
        listed = browser.opened(f"{address}#/regressions", site / "regressions.png")
        plotted = browser.opened(f"{address}#{name}", site / "graph.png")
    assert f"{name}</a>" in listed
    assert 'class="flot-base"' in plotted
