"""Random histories of a small project, against a plain model of its exit status and its files."""

import json
import random
from typing import NamedTuple

import pytest

from pytest_padmm.cli import main
from pytest_padmm.gate.schema import reports

HEAD = """
import pytest
from made_up_checks import cannot_tell, decide

@pytest.fixture
def afterwards(decide):
    yield (due := [])
    for extra in due:
        decide(extra, "b")
"""
# What a test does after its check "a", and whether that makes its check "b".
ENDINGS = {
    "both": ("decide({b}, 'b')", True),
    "teardown": ("afterwards.append({b})", True),
    "return": ("return", False),
    "fail": ("decide({b}, 'b'); assert False", True),
    "xfail": ("decide({b}, 'b'); pytest.xfail('known')", True),
    "skip": ("pytest.skip('by its author')", False),
    "cannot tell": ("cannot_tell()", False),
    "subtest": ("with subtests.test(): pytest.skip('by its author')", False),
}
NAMES = ["one", "two", "six"]


class Plan(NamedTuple):
    ending: str
    a: int
    b: int

    @property
    def made(self):
        return {"a": self.a} | ({"b": self.b} if ENDINGS[self.ending][1] else {})

    def source(self, name):
        extra = {"teardown": ", afterwards", "subtest": ", subtests"}.get(self.ending, "")
        head = f"def test_{name}(decide, cannot_tell{extra}):\n    decide({self.a}, 'a')\n"
        return head + f"    {ENDINGS[self.ending][0].format(b=self.b)}\n"


def predict(plan, stored, flag, ci):
    """Return whether the test fails, and its entry afterwards."""
    made, ending = plan.made, plan.ending
    excused = ending in ("skip", "subtest", "xfail")
    changed = any(stored.get(name, value) != value for name, value in made.items())
    missing = not flag and made.keys() - stored.keys()
    lost = not excused and stored.keys() - made.keys()
    lost_verdict = ending == "cannot tell" and stored
    against = changed or (ci and (missing or lost or lost_verdict))
    if ending == "fail" or (against and flag != "--padmm-update"):
        return True, stored
    if not flag or ending in ("skip", "xfail", "cannot tell"):
        return False, stored
    if flag == "--padmm-update":
        return False, stored | made if ending == "subtest" else made
    return False, made | stored


def entries(project):
    tests = project.stored() if project.baseline().exists() else {}
    return {
        test[5:8]: {name: each["products"][0]["padding"][2] for name, each in e["padding"].items()}
        for test, e in tests.items()
    }


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs pytest's subtests")
@pytest.mark.parametrize("seed", range(12))
def test_a_history(seed, project, monkeypatch):
    draw, stored = random.Random(seed), {}
    for step in range(8):
        endings = [*ENDINGS, *["both"] * 5]
        plans = {
            name: Plan(draw.choice(endings), *draw.choices([0, 7], [9, 1], k=2))
            for name in draw.sample(NAMES, draw.choice([2, 3, 3]))
        }
        ordinary_fails, ci = draw.random() < 0.1, draw.random() < 0.6
        flag = draw.choice(["--padmm-update", "--padmm-update-new", *[""] * (3 if step else 0)])
        chosen = [name for name in plans if draw.random() < 0.8]
        sharded = draw.random() < 0.3
        source = HEAD + "".join(plan.source(name) for name, plan in plans.items())
        project.write(test_a=source + f"def test_ordinary(): assert {not ordinary_fails}")
        monkeypatch.setenv("CI", "true" if ci else "")

        predicted = {name: predict(plans[name], stored.get(name, {}), flag, ci) for name in chosen}
        failed = ordinary_fails or any(fails for fails, _ in predicted.values())
        red = failed or all(plans[name].ending == "xfail" for name in chosen)
        stored |= {name: entry for name, (_, entry) in predicted.items() if entry}
        if flag == "--padmm-update" and not (failed or sharded) and len(chosen) == len(plans):
            stored = {name: entry for name, entry in stored.items() if name in plans}

        shards = [["ordinary", *chosen[:1]], chosen[1:]] if sharded else [["ordinary", *chosen]]
        story = json.dumps([step, plans, chosen, flag, ci, sharded, ordinary_fails])
        for number, names in enumerate(shards, 1):
            options = [*filter(None, [flag]), "-k", " or ".join(names) or "nothing"]
            if sharded:
                options.append(f"--padmm-shard={number}/2")
            status = project.run("--padmm", f"--padmm-report={number}.json", *options).ret
            assert reports.read(project.path / f"{number}.json").is_red == bool(status), story
        if sharded:
            status = main(["merge", "1.json", "2.json"])
        assert (status, entries(project)) == (red, stored), story
