"""The table that opens a report, and the causes after it, as a reader's browser shows them."""

import html
import re

import pytest
from made_up_costs import step
from markdown_it import MarkdownIt
from msgspec.structs import replace

from pytest_padmm.gate.compare.kind import Context
from pytest_padmm.gate.schema import reports
from pytest_padmm.gate.schema.base import BaseSummary
from pytest_padmm.gate.schema.baselines import Entry, Place, Versions
from pytest_padmm.gate.schema.results import Accepted, TestResult
from pytest_padmm.report import builds, pages
from pytest_padmm.report.findings import cost_text
from pytest_padmm.report.two_runs import compare_reports

VERSIONS = Versions("2.14.1+cu130", None, "13.0", None, 92400)
HOSTILE = "<b>x</b>|`y`|\\|[a](http://b.example)@c#1*d*$e$&amp;:smile:"


def record(before, now, accepted=None, versions=VERSIONS):
    (found,) = cost_text.findings(before, now, Context("1", 3, ("", "")))
    found = replace(found, against_base=True, accepted=accepted)
    sides = {"observed": Entry(cost={"1": now}), "base": Entry(cost={"1": before})}
    result = TestResult(
        Place("sm_90", "a.py", "t"), versions, [found], Entry(), threshold=3, **sides
    )
    if found.is_regression:
        return reports.TestRecord("failed", found.message, result, acceptable=True)
    return reports.TestRecord("passed", "", result, acceptable=True)


def report(tests):
    tests = {f"a.py::{name}[sm_90]": test for name, test in tests.items()}
    return reports.Report(1, {"sm_90": ""}, tests, [], base=BaseSummary("0" * 40, "main"))


def rendered(content, kind):
    if kind == "html":
        return pages.html(content).partition("<body>")[2]
    return MarkdownIt("commonmark").enable("table").render(pages.markdown(content))


def tables(page):
    def cells(row):
        found = re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.DOTALL)
        return [html.unescape(re.sub("<[^>]*>", "", each)) for each in found]

    every = re.findall("<table>(.*?)</table>", page, re.DOTALL)
    return [list(map(cells, each.split("</tr>")[:-1])) for each in every]


@pytest.mark.parametrize("kind", ["md", "html"])
def test_a_green_report_opens_with_the_table_and_explains_what_was_accepted(kind):
    trailer = Accepted("trailer", "3f2a1c9" + "0" * 33)
    content = report(
        {
            "test_decode": record(step(10, 1.1), step(10, 1.1)),
            "test_prefill": record(step(100), step(50)),
            "test_training": record(step(1000, 61.2), step(1071, 65.8), trailer),
        }
    )
    page = rendered(content, kind)
    heading, training, prefill, decode = tables(page)[0]
    assert heading == ["Test", "Step", "Peak memory", "Verdict"]
    assert re.fullmatch(r"[\d.]+ ms → [\d.]+ ms \(\+7.1%\)", training.pop(1))
    assert training == ["test_training", "61.2 → 65.8 GiB of 79", "accepted in 3f2a1c9"]
    assert prefill[3] == "faster"
    assert re.fullmatch(r"test_decode \d+ us 1.1 GiB same", " ".join(decode))
    assert page.index("<table>") < page.index("<p")
    assert "<pre" not in re.sub("<details>.*?</details>", "", page, flags=re.DOTALL)
    time, memory = tables(page)[1][-2:]
    assert time[1].startswith("mlp: a size went from 1024000 to 1096704")
    assert memory[0] == "+4.60 GiB"


@pytest.mark.parametrize("kind", ["md", "html"])
def test_failures_come_by_cost_and_their_names_stay_text(kind):
    tests = {
        "test_a": record(step(100), step(110)),
        HOSTILE: record(step(100, module=HOSTILE), step(150, module=HOSTILE)),
        "test_c": reports.TestRecord("failed", f"- {HOSTILE}"),
    }
    page = rendered(report(tests), kind)
    assert [row[0] for row in tables(page)[0][1:]] == ["test_c", HOSTILE, "test_a"]
    assert tables(page)[1][-1][1].startswith(f"{HOSTILE}: a size went")
    prose = re.sub("<code>.*?</code>", "", page, flags=re.DOTALL)
    assert not re.search(r"<b>|<em>|b\.example|@c|\$e|:smile:", prose)


def test_a_long_table_ends_with_a_count():
    same = record(step(10), step(10))
    rows = tables(rendered(report({f"test_{n}": same for n in range(100)}), "md"))[0]
    assert rows[-1] == ["60 more", "", "", "60 same"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"torch": "2.14.1+cu126"}, "(torch 2.14.1+cu126; this run has torch 2.14.1+cu130)"),
        ({"cuda": "12.6"}, "(CUDA 12.6; this run has CUDA 13.0)"),
        ({"cudnn": 91002}, "(cuDNN 9.10.2; this run has cuDNN 9.24.0)"),
    ],
)
def test_a_comparison_across_builds_says_so(change, words):
    first, second = (
        report({"test_a": record(step(10), step(10), versions=each)})
        for each in (replace(VERSIONS, **change), VERSIONS)
    )
    assert words in pages.markdown(compare_reports(first, second, 3))
    assert builds.difference(replace(VERSIONS, cudnn=None, driver="1"), VERSIONS) is None


def test_a_baseline_from_another_build_passes_with_a_warning(project):
    tests = "def test_step(cost): cost(10)\ndef test_other(cost): cost(10)"
    project.write(test_a=f"from made_up_costs import cost\n{tests}")
    project.record()
    assert "another build" not in project.run("--padmm").stdout.str()
    text = re.sub(r'("torch": "[\d.]+)[^"]*', r"\1+cu999", project.baseline().read_text())
    project.baseline().write_text(text)
    result = project.run("--padmm", "--padmm-report=a.md")
    result.stdout.fnmatch_lines(
        ["the baseline is from another build (torch *+cu999; *", "*2 passed*"]
    )
    assert "> The baseline is from another build" in (project.path / "a.md").read_text()

    project.record("-k", "step")  # the other entry is still from that build
    assert "another build" not in project.run("--padmm", "-k", "step").stdout.str()
    assert "another build" in project.run("--padmm", "-k", "other").stdout.str()
    project.record()
    assert project.baseline().read_text().count('"versions"') == 1
    assert "cu999" not in project.baseline().read_text()
