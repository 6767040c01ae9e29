"""Baselines that two branches both updated, merged by git."""

import json
import re
import subprocess

import pytest

from pytest_padmm.gate import store

MODULE = """
import os, pytest
from pytest_padmm.cost.counts import CountedKernel, Counts
from pytest_padmm.gate.compare.cost import COST
from pytest_padmm.gate.schema.baselines import StoredCost

SIZES = {sizes}

@pytest.mark.parametrize("name", SIZES)
def test_step(name, _padmm_checks):
    kernel = CountedKernel("aten", "add", "float32", (1,), {{"plain": SIZES[name] << 26}})
    _padmm_checks.check(COST, None, StoredCost(Counts((kernel,), {{}}, order="launch:0"), "sm_90"))
"""
UPDATE = ("--padmm", "--padmm-update")


def write(project, **sizes):
    project.write(test_a=MODULE.format(sizes=sizes))


def merge(project, base, ours, theirs, *options):
    for name, sizes in {"base": base, "theirs": theirs, "ours": ours}.items():
        write(project, **sizes)
        project.record()
        (project.path / name).write_text(project.baseline().read_text())
    command = ["git", "merge-file", "-p", *options, "ours", "base", "theirs"]
    merged = subprocess.run(command, cwd=project.path, capture_output=True, text=True).stdout
    project.baseline().write_text(merged)


def sizes(project):
    tests = store.read(project.baseline()).tests.items()
    return {name[10]: e.cost["1"].counts.kernels[0].bytes_moved >> 26 for name, e in tests}


def named(result):
    return re.findall(r"^    test_a.py::test_step\[(\w)", result.stdout.str(), re.MULTILINE)


@pytest.mark.parametrize("style", [(), ("--diff3",)], ids=["merge", "diff3"])
def test_an_update_records_what_it_ran_and_names_the_rest(style, project):
    base = {"a": 1, "b": 1, "c": 1, "d": 1}
    merge(project, base, base | {"a": 2, "b": 2, "c": 2}, base | {"a": 3, "b": 3, "d": 3}, *style)
    write(project, a=4, b=4, c=2, d=3)
    conflicted = project.baseline().read_text()
    result = project.run("--padmm", "-k", "c-cpu")
    assert (result.ret, named(result)) == (1, ["a", "b"])
    result.stdout.fnmatch_lines(["*merge conflicts*pytest --padmm --padmm-update*"])
    assert project.baseline().read_text() == conflicted

    result = project.run(*UPDATE, "-k", "a-cpu")
    assert (result.ret, named(result)) == (1, ["b"])
    assert project.baseline().read_text().count("<<<<<<<") == 1
    assert project.run(*UPDATE, "-k", "b-cpu").ret == 0
    assert sizes(project) == {"a": 4, "b": 4, "c": 2, "d": 3}


def test_tests_that_each_branch_added_need_no_run(project):
    merge(project, {"a": 1}, {"a": 1, "b": 2}, {"a": 1, "c": 3})
    write(project, a=1, b=2, c=3)
    assert project.run("--padmm").ret == 1
    assert project.run(*UPDATE, "-k", "a-cpu").ret == 0
    assert sizes(project) == {"a": 1, "b": 2, "c": 3}


def test_the_conflict_of_a_deleted_test_is_dropped(small_project):
    merge(small_project, {"a": 1, "b": 1}, {"a": 2, "b": 2}, {"a": 3, "b": 3})
    write(small_project, a=4)
    assert small_project.run(*UPDATE).ret == 0
    assert sizes(small_project) == {"a": 4}


def test_a_conflict_under_another_gpu_is_named_and_kept(project):
    merge(project, {"a": 1}, {"a": 2}, {"a": 3})
    other = project.path / "baselines/nvidia-a100/torch-2.11/test_a.json"
    other.parent.mkdir(parents=True)
    other.write_text(text := project.baseline().read_text())
    result = project.run(*UPDATE)
    result.stdout.fnmatch_lines(["  baselines/nvidia-a100/torch-2.11/test_a.json"])
    assert (result.ret, named(result), other.read_text()) == (1, ["a"], text)


def test_an_entry_that_mixes_two_runs_is_recorded_again(project):
    write(project, a=1)
    project.record()
    content = json.loads(project.baseline().read_text())
    content["tests"]["test_step[a-cpu]"]["cost"]["1"]["counts"]["order"] = ["#0000"]
    project.baseline().write_text(json.dumps(content))
    assert named(project.run("--padmm")) == ["a"]
    assert project.run(*UPDATE).ret == 0
    assert sizes(project) == {"a": 1}


def test_markers_around_no_json_are_refused_with_the_next_step(project):
    merge(project, {"a": 1}, {"a": 2}, {"a": 3})
    project.baseline().write_text(cut := project.baseline().read_text()[:-20])
    project.run(*UPDATE).stdout.fnmatch_lines(["*git checkout --ours or --theirs, then run*"])
    assert project.baseline().read_text() == cut
