"""Finding each regression's commit, in a real history whose runs are made up."""

import json
import re

import pytest
from git_folder import git

from pytest_padmm.cost.counts import CountedKernel, Counts
from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.gate.schema.baselines import Entry, Place, StoredCost, Versions
from pytest_padmm.gate.schema.reports import Report, TestRecord
from pytest_padmm.gate.schema.results import Finding, TestResult
from pytest_padmm.launch.history import GitHistory
from pytest_padmm.nightly import blame
from pytest_padmm.report import items, pages
from pytest_padmm.report.findings.kinds import FINDINGS

VERSIONS = Versions("2.14.0", None, None, None)


def cost(size):
    kernel = CountedKernel("aten", "add", "float32", (size,), {"plain": size << 24}, module="mlp")
    return StoredCost(Counts((kernel,), {}, order="launch:0"), "sm_90")


def record(name, size, baseline):
    if size == "broken":
        return TestRecord("failed", "NameError: x")
    stored, findings = Entry(), [Finding("cost", "1", "new")]
    if baseline:
        stored.cost["1"] = cost(baseline)
        findings = list(FINDINGS["cost"](cost(baseline), cost(size), Context("1", 3, ("2", "2"))))
    observed, place = Entry(cost={"1": cost(size)}), Place("sm_90", "t.py", name)
    result = TestResult(place, VERSIONS, findings, Entry(), [], observed, stored, threshold=3)
    detail = "\n".join(each.message for each in findings if each.is_regression)
    return TestRecord("failed" if detail else "passed", detail, result, acceptable=True)


class Nights:
    """A repository with a file for each test's size, and for its baseline."""

    def __init__(self, path):
        self.history, self.runs = GitHistory(path), []
        self.git("init", "-q", "-b", "main")

    def git(self, *words):
        return git(*words, cwd=self.history.top)

    def commit(self, message="change", **sizes):
        for name, size in sizes.items():
            (self.history.top / name).write_text(json.dumps({name: size}))
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def harmless(self, count):
        for _ in range(count):
            self.commit()

    def measure(self, commit, tests):
        self.runs.append(commit)
        lines = self.git("grep", "-h", "", commit).splitlines()
        sizes = {name: size for line in lines for name, size in json.loads(line).items()}
        if sizes.pop("uncollected", False):
            return Report(1, {}, {}, ["t.py could not be collected"], torch="2.14.0")
        names = [name for name in sizes if "_" not in name]
        found = {f"t.py::{n}": record(n, sizes[n], sizes.get(f"{n}_stored")) for n in names}
        return Report(1, {}, found, [], torch="2.14.0")

    def night(self, *measured, seconds=60):
        known, tonight = {each[:8] for each in measured}, self.measure("HEAD", ())
        return blame.with_commits(tonight, self.history, known, self.measure, seconds)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def blamed(report, test="a"):
    return re.findall(r"^caused by commit (\w{7})", report.tests[f"t.py::{test}"].detail, re.M)


def short(*commits):
    return [each[:7] for each in commits]


def test_each_regression_has_its_commit_and_cause(nights):
    last = nights.commit(a=100, b=100, c=100, d=100)
    nights.harmless(9)
    first = nights.commit("<b>Widen</b>", a=120)
    other = nights.commit(b="broken")
    nights.harmless(9)
    second = nights.commit(a=200, d=50)
    nights.harmless(9)
    report = nights.night(last)
    assert (blamed(report), blamed(report, "b")) == (short(first, second), short(other))
    assert [report.tests[f"t.py::{name}"].outcome for name in "cd"] == ["passed", "passed"]
    assert len(nights.runs) < 15
    for text in (pages.markdown(report), pages.html(report), "\n".join(items.listing(report))):
        assert re.search(rf"{first[:7]}.*Widen.* 1\d\.\d% more.*mlp", text)
        assert "NameError" in text
    assert "Against the base" in pages.markdown(report)
    assert "<b>Widen" not in pages.html(report)


@pytest.mark.parametrize("has_history", [False, True])
def test_a_test_that_fails_its_baseline_is_blamed_on_every_night(has_history, nights):
    nights.commit(a=100, a_stored=100)
    nights.harmless(2)
    bad, last = nights.commit(a=120), nights.commit()
    nights.harmless(2)
    assert blamed(nights.night(*[last][:has_history])) == short(bad)


@pytest.mark.parametrize(
    ("message", "files"), [("Widen\n\nPadmm-Accept: ::a", {}), ("Record", {"a_stored": 120})]
)
def test_an_accepted_change_is_named_and_passes(message, files, nights):
    last = nights.commit(a=100, **dict.fromkeys(files, 100))
    bad = nights.commit(a=120)
    nights.commit(message, **files)
    report = nights.night(last)
    assert not report.is_red
    assert f"caused by commit {bad[:7]}" in "\n".join(items.listing(report))


def test_a_trailer_accepts_no_other_change_nor_an_outdated_baseline(nights):
    last = nights.commit(a=100, b=100, b_stored=100)
    nights.commit(a=120)
    nights.commit("Widen\n\nPadmm-Accept: t.py", a=150, b=150)
    assert {test.outcome for test in nights.night(last).tests.values()} == {"failed"}


def test_the_commit_within_a_merged_branch_is_found(nights):
    last = nights.commit(a=100)
    nights.git("checkout", "-q", "-b", "branch")
    _, bad, _ = nights.commit(), nights.commit(a=120), nights.commit()
    nights.git("checkout", "-q", "main")
    nights.commit(b=1)
    nights.git("merge", "-q", "branch", "-m", "Merge")
    report = nights.night(last)
    assert blamed(report) == short(bad)
    assert '("Merge")' in report.tests["t.py::a"].detail


def test_a_broken_commit_between_is_passed_over(nights):
    last = nights.commit(a=100)
    _, _, bad = nights.commit(a="broken"), nights.commit(a=100), nights.commit(a=120)
    assert blamed(nights.night(last)) == short(bad)


def test_a_module_that_stops_loading_is_blamed(nights):
    last, bad, _ = nights.commit(a=100), nights.commit(uncollected=True), nights.commit()
    assert blamed(nights.night(last)) == short(bad)


@pytest.mark.parametrize(
    ("sizes", "seconds", "doubt"),
    [
        ([102, 104], 60, "no commit alone passes the threshold"),
        (["broken", 120], 60, "cannot run at the commits between"),
        ([120, 120], 0, "ran out of time"),
    ],
)
def test_no_commit_is_blamed_on_a_guess(sizes, seconds, doubt, nights):
    last = nights.commit(a=100)
    for size in sizes:
        nights.commit(a=size)
    report = nights.night(last, seconds=seconds)
    assert (report.is_red, blamed(report)) == (True, [])
    assert doubt in report.tests["t.py::a"].detail


def test_a_baseline_that_never_held_points_to_the_environment(nights):
    nights.commit(a=100)
    last, _ = nights.commit(a_stored=80), nights.commit()
    assert "the environment may have changed" in nights.night(last).tests["t.py::a"].detail
