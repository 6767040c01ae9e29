"""Baselines, reports and plans as files: saved again, damaged, and from the first release."""

import json
import os
import re

import pytest
from conftest import DATA

from pytest_padmm.errors import BaselineError
from pytest_padmm.gate import store
from pytest_padmm.gate.schema import reports
from pytest_padmm.production.plans import plan_file

MODULES = {"baseline": store, "report": reports, "plan": plan_file}
NUMBER = r'("(median_us|padding)": \[?\s*)[\d.]+'


@pytest.fixture(params=MODULES)
def kind(request):
    return request.param


@pytest.fixture
def sample(kind):
    """Format 1 as it was released. Never change these files."""
    return DATA / f"first_{kind}.json"


@pytest.fixture
def read(kind, sample, tmp_path):
    def changed(change):
        text = json.dumps(json.loads(sample.read_text()), indent=2)
        (tmp_path / "a.json").write_text(change(text), encoding="utf-8", newline="")
        return MODULES[kind].read(tmp_path / "a.json")

    return changed


def holds(now, first):
    if isinstance(first, dict):
        return all(key in now and holds(now[key], value) for key, value in first.items())
    if isinstance(first, list):
        return len(now) == len(first) and all(map(holds, now, first))
    return now == first


def test_the_first_format_opens_whole(kind, sample, tmp_path):
    MODULES[kind].write(tmp_path / "again.json", MODULES[kind].read(sample))
    assert holds(*(json.loads(path.read_text()) for path in (tmp_path / "again.json", sample)))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: json.dumps(json.loads(text), indent="\t", separators=(" ,", " : ")),
        lambda text: json.dumps(dict(reversed(json.loads(text).items()))),
    ],
)
def test_a_resaved_file_reads_the_same(resave, kind, sample, read):
    assert read(resave) == MODULES[kind].read(sample)


def number(value):
    return lambda text: re.sub(NUMBER, rf"\g<1>{value}", text)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1), "merge conflict"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2, not 1; a newer"),
        (lambda text: text.replace('"format": 1', '"format": 1, "format": 1'), "stands twice"),
        (lambda text: text.replace('"dtype"', '"type"'), "unknown field `type`"),
        (lambda text: "[" * 100_000, "recursion"),
        (number("NaN"), "it holds NaN"),
        (number("-1"), "Expected `.*` >=? 0"),
        (number("1e999"), "Expected `"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(damage, cause, kind, read):
    with pytest.raises(BaselineError, match=f"the {kind} .*a.json: .*{cause}"):
        read(damage)


def test_a_file_past_the_limit_is_refused_unread(kind, tmp_path):
    (path := tmp_path / "a.json").touch()
    os.truncate(path, 1 << 40)
    with pytest.raises(BaselineError, match=r"1,099,511,627,776 bytes, and the limit is \d"):
        MODULES[kind].read(path)


def test_a_plan_with_two_entries_for_a_matmul_is_refused(tmp_path):
    content = json.loads((DATA / "first_plan.json").read_text())
    (tmp_path / "a.json").write_text(json.dumps(content | {"products": content["products"] * 2}))
    with pytest.raises(BaselineError, match="512x4096x32001 bfloat16 NT stands twice"):
        plan_file.read(tmp_path / "a.json")
