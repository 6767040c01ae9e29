"""The audit: its search under a made-up GPU's times, and as a whole on a real one."""

import contextlib
import dataclasses
import json
import math
import random

import browser
import msgspec
import pytest
import torch
import torch.nn.functional as F
from conftest import NO_GPU
from default_baselines import default_baselines  # noqa: F401

import pytest_padmm
from pytest_padmm.audit import auditing, table_audit
from pytest_padmm.audit.inputs import user_function
from pytest_padmm.audit.model_audit import ModelAudit
from pytest_padmm.audit.ranking import kernels
from pytest_padmm.audit.rows import misalignment, undecided_row
from pytest_padmm.audit.search import candidates, plan_search, single_matmul
from pytest_padmm.cli import main
from pytest_padmm.cost.price.rates import calibration_path, rates_for
from pytest_padmm.gate.schema.audits import AuditedMatmul, Findings
from pytest_padmm.launch import baselines_folder
from pytest_padmm.matmuls.records import Matmul
from pytest_padmm.report import audits
from pytest_padmm.rules import plans
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.timing import paired
from pytest_padmm.timing.lock import GpuLock
from pytest_padmm.timing.samples import Measurement

on_cpu = pytest.mark.padmm(targets=["cpu"])
MODEL = """
import torch

def make():
    layers = torch.nn.Linear(16, 16), torch.nn.Linear(16, 37)
    return torch.nn.Sequential(*layers), {"input": torch.randn(8, 16)}

def alone():
    return torch.nn.Linear(4, 4)
"""


class Timer:
    """A GPU on which a matmul takes 100 us for each odd dim, and 10 us besides."""

    device, gpu_name, lock = torch.device("cpu"), "a made-up GPU", GpuLock()
    warming = contextlib.nullcontext
    surcharge = staticmethod(lambda matmuls: 0)

    def measure(self, call):
        call()
        with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
            call()
        inputs = (each.input_shapes for each in profile.events() if each.name == "aten::mm")
        matmuls = [(*left, right[1]) for left, right, *_ in inputs]
        time = sum(
            10 + 100 * sum(size % 4 > 0 for size in each) + max(each[::2]) / 8 for each in matmuls
        )
        time, draw = time + self.surcharge(matmuls), random.Random(time)
        return Measurement(tuple(draw.gauss(time, time / 1000) for _ in range(20)), {}, "made up")

    def compare(self, reference, candidate, threshold):
        sides = [self.measure(reference), self.measure(candidate)]
        return paired.compare(lambda size: sides, threshold)


def two_heads(x, v, w):
    return F.linear(x, v).tanh(), (x @ w).tanh(), (x.cos() @ w).sum(), x @ x.t()


@pytest.fixture
def run(strided, inductor):
    return inductor(two_heads, strided((4, 8)), strided((9, 8)), strided((8, 5)))


def audited(run, timer=None):
    return auditing.audit_matmuls(run, timer or Timer(), lambda text: None)


def test_the_plans_are_each_subset_at_two_alignments_and_inductors_own():
    signature = plans.Signature((64, 1001, 30522), "float16", ("contiguous", "transposed"))
    choices = plans.paddings(signature, (0, 7, 6))
    assert {each.padding for each in choices if each.own_layout} == {
        *((0, k, n) for k in (0, 7, 23) for n in (0, 6))
    }
    assert choices[-1] == plans.Treatment((0, 7, 6), own_layout=False)
    assert plans.aligned_shape(signature, (0, 7, 6)) == (64, 1024, 30528)


def make_matmul(shape, b_layout="transposed", **facts):
    signature = plans.Signature(shape, "bfloat16", ("contiguous", b_layout))
    operands = tuple((each.size, each.stride) for each in kernels.dense_operands(signature))
    kinds = ("mm", shape, None, torch.bfloat16, torch.bfloat16)
    matmul = Matmul(
        *kinds,
        (0, 0, 0),
        misalignment(signature),
        "timed",
        "forward",
        "",
        (),
        operands=operands,
        layouts=signature.layouts,
    )
    return dataclasses.replace(matmul, **facts)


def candidate_plans(matmul):
    found = candidates.treatments(matmul, rates_for(GPUS["sm_90"]), tf32=False)
    return {(each.form, each.padding) for each in found}


def test_the_estimate_drops_paddings_that_leave_rows_misaligned():
    found = candidate_plans(make_matmul((4099, 4099, 4099), "contiguous"))
    assert 0 < len(found) <= 4
    assert all(form == "padded" and k and n for form, (_, k, n) in found)


def test_forms_that_copy_no_weight_are_tried_where_only_its_rows_are_odd():
    forms = {("split", (0, 0, 63)), ("transposed", (4, 0, 0))}
    assert forms <= candidate_plans(make_matmul((4, 4096, 32001)))
    assert {form for form, _ in candidate_plans(make_matmul((4, 4096, 32001), "contiguous"))} == {
        "padded"
    }
    assert {form for form, _ in candidate_plans(make_matmul((4096, 2730, 1001)))} == {"padded"}
    assert "transposed" not in dict(candidate_plans(make_matmul((8, 4096, 32001), dynamic=("m",))))


@pytest.mark.parametrize(
    ("shape", "behind", "tuned"),
    [
        ((8, 4096, 32001), 1.1, True),
        ((8, 4096, 32001), 1.0, True),
        ((8, 64, 1001), 0.1, False),
        ((4096, 1024, 2730), 1.1, False),
        ((4096, 1024, 2730), 1.6, True),
        ((4096, 2730, 1024), 1.6, False),
    ],
)
def test_a_template_is_tuned_only_where_it_can_win(shape, behind, tuned):
    assert candidates.template_may_win(make_matmul(shape), 100 * behind, 100) == tuned


@on_cpu
def test_a_form_that_wins_is_named_saved_and_followed(strided, inductor, tmp_path):
    def head(x, w):
        return F.linear(x, w).tanh()

    timer = Timer()
    timer.surcharge = lambda matmuls: 50 * any(max(m, n) > 65 or m > n for m, _, n in matmuls[:1])
    run = inductor(head, strided((4, 8)), strided((65, 8)))
    audit = auditing.Audit(audited(run, timer), run)
    assert audit.findings.plan.matmuls[0].form == "split"
    assert " split " in str(audit)
    audit.save(tmp_path / "plan.json")
    with pytest.warns(pytest_padmm.PlanWarning, match="made-up"):
        backend = pytest_padmm.pinned(tmp_path / "plan.json")
    followed = inductor(head, *run.arguments[0], backend=backend)
    assert sorted(each.shape[2] + each.padding[2] for each in followed.matmuls) == [16, 64]
    followed.assert_matches_eager(check_stride=True)


@on_cpu
def test_a_split_that_the_whole_function_pays_for_is_replaced_by_a_padding(strided, inductor):
    def head(x, w):
        return F.linear(x, w).tanh(), x @ x.t()

    def surcharge(matmuls):
        alone = 50 * any(max(m, n) > 65 or m > n for m, _, n in matmuls[:1])
        return alone + 80 * (len(matmuls) == 3)

    timer = Timer()
    timer.surcharge = surcharge
    findings = audited(inductor(head, strided((4, 8)), strided((65, 8))), timer)
    (row,), (pin,) = findings.matmuls, findings.plan.matmuls
    assert plan_search.winners(row.tried)[0].form == "split"
    assert (row.best.form, row.dropped, pin.form, pin.padding) == (
        "padded",
        False,
        "padded",
        (0, 0, 3),
    )


@on_cpu
def test_a_plan_for_a_dynamic_size_holds_only_where_it_was_seen_to_win(strided, inductor):
    x, timer = strided((256, 8)), Timer()
    torch._dynamo.mark_dynamic(x, 0)
    timer.surcharge = lambda matmuls: 150 * any(m < 32 and n != 5 for m, _, n in matmuls)
    findings = audited(inductor(lambda x, w: (x @ w).tanh(), x, strided((8, 5))), timer)
    (pin,) = findings.plan.matmuls
    assert (pin.padding, pin.range.size, pin.range.low, pin.range.high) == (
        (0, 0, 3),
        "m",
        64,
        4096,
    )
    assert "for M from 64 to 4096" in "\n".join(audits.lines(findings))


@on_cpu
def test_a_plan_that_gains_what_was_expected_takes_one_compile_of_the_model(run):
    said = []
    assert len(auditing.audit_matmuls(run, Timer(), said.append).plan.matmuls) == 2
    assert [each for each in said if "whole" in each] == ["the whole model, with 2 changed"]


@on_cpu
def test_the_best_plans_are_found_ranked_saved_and_followed(run, inductor, tmp_path):
    audit = auditing.Audit(audited(run), run)
    twice, once = audit.matmuls
    assert [(p.shape, p.count, p.best.padding) for p in audit.matmuls] == [
        ((4, 8, 5), 2, (0, 0, 3)),
        ((4, 8, 9), 1, (0, 0, 3)),
    ]
    assert twice.gain_us == pytest.approx(2 * 99.6, rel=0.01)
    assert once.interval[0] < once.regret == pytest.approx(111.1 / 11.5, rel=0.01)
    assert "advice: a size of 16 in place of 5 saves 197 us a step" in str(audit)
    audit.assert_regret_at_most(11)
    with pytest.raises(AssertionError, match=r"(?s)regret is over 1.1.*test_audit.py:\d+"):
        audit.assert_regret_at_most(1.1)

    audit.save(tmp_path / "plan.json")
    with pytest.warns(pytest_padmm.PlanWarning, match="made-up"):
        backend = pytest_padmm.pinned(tmp_path / "plan.json")
    followed = inductor(two_heads, *run.arguments[0], backend=backend)
    followed.assert_matches_eager(check_stride=True)
    auditing.Audit(audited(followed), followed).assert_regret_at_most(1.01)


@on_cpu
def test_with_timings_a_models_answer_is_measured(padmm_target, always_padding):
    layers = (torch.nn.Linear(8, n, bias=False) for n in (8, 1001))
    model = user_function.UserModel(
        torch.nn.Sequential(*layers, torch.nn.Tanh()), torch.randn(128, 8)
    )
    subject = user_function.make_subject("net", model, False, padmm_target.device)
    torch.set_float32_matmul_precision("high")
    try:
        findings = ModelAudit(subject, padmm_target, Timer(), print, None).run(shards=1)
    finally:
        torch.set_float32_matmul_precision("highest")
    (step,) = findings.steps
    assert (step.basis, step.device) == ("measured", "a made-up GPU")
    assert step.time_us == pytest.approx(26 + 110 + 1001 / 8, rel=0.01)
    assert [(each.size, each.measured) for each in step.gains] == [(1001, True)]
    won = {each.code.partition("(")[0]: each.gain_us for each in step.remedies if each.measured}
    ways = ["torch.compile", "pytest_padmm.align", "width = 1024"]
    assert won == pytest.approx(dict.fromkeys(ways, 98), rel=0.03)
    assert findings.plan.matmuls[0].padding == (0, 0, 3)


@on_cpu
def test_a_plan_that_hurts_the_whole_model_is_dropped(run):
    timer = Timer()
    timer.surcharge = lambda matmuls: 150 * (len(matmuls) > 1 and (4, 8, 12) in matmuls)
    findings = audited(run, timer)
    assert [(p.shape, p.dropped) for p in findings.matmuls] == [
        ((4, 8, 5), False),
        ((4, 8, 9), True),
    ]
    assert {p.shape: p.padding for p in findings.plan.matmuls} == {
        (4, 8, 5): (0, 0, 3),
        (4, 8, 9): (0, 0, 0),
    }
    assert findings.step.gain_us == pytest.approx(199, rel=0.01)


@on_cpu
@pytest.mark.parametrize("fault", ["out of memory", "its values are wrong"])
def test_a_faulty_plan_is_skipped_and_the_audit_goes_on(fault, padmm_target, monkeypatch):
    def faulty(op, operands, treatment, *more, real=single_matmul.compile_matmul):
        if treatment.padding != (0, 0, 3):
            return real(op, operands, treatment, *more)
        if fault == "out of memory":
            raise torch.OutOfMemoryError
        return lambda: operands[0][:, 1:] @ operands[1][1:]

    monkeypatch.setattr(single_matmul, "compile_matmul", faulty)
    row = undecided_row(plans.Signature((4, 8, 5), "float32", ("contiguous",) * 2), "row", 1)
    findings = table_audit.audit_rows(
        [row], padmm_target, rates_for(GPUS["sm_90"]), Timer(), lambda text: None
    )
    assert findings.plan.matmuls[0].padding == (0, 0, 11)
    assert f"skipped N 5 -> 8 for 4x8x5 float32 NN: {fault}" in list(audits.lines(findings))


@on_cpu
def test_a_shape_that_inductor_makes_no_matmul_of_is_skipped(padmm_target):
    signatures = (
        plans.Signature(s, "float32", ("contiguous",) * 2) for s in [(1, 3, 1), (4, 8, 5)]
    )
    rows = [undecided_row(signature, "row", 1) for signature in signatures]
    findings = table_audit.audit_rows(
        rows, padmm_target, rates_for(GPUS["sm_90"]), Timer(), lambda text: None
    )
    assert [p.skipped for p in findings.matmuls] == [
        None,
        "Inductor does not lower it as a matmul",
    ]


@on_cpu
def test_a_model_that_runs_out_of_memory_under_the_plan_gets_its_table_and_no_plan(run):
    def surcharge(matmuls):
        if len(matmuls) > 1 and (4, 8, 12) in matmuls:
            raise torch.OutOfMemoryError
        return 0

    timer, doubts = Timer(), []
    timer.surcharge = surcharge
    run.recipe = dataclasses.replace(run.recipe, unanswered=doubts)
    audit = auditing.Audit(audited(run, timer), run)
    assert [bool(each.best) for each in audit.matmuls] == [True, True]
    audit.assert_regret_at_most(1.1)
    assert doubts == ["cpu cannot tell which plans help the whole function: out of memory"]
    with pytest.raises(ValueError, match="no plan: out of memory"):
        audit.save("plan.json")


@on_cpu
def test_a_matmul_is_timed_with_the_strides_that_inductor_gave_it(strided, inductor):
    run = inductor(lambda x, w: x.sin() @ w, strided((32, 2047)), strided((2047, 8)))
    (subject,) = run.matmuls
    assert subject.lowered_operands[0] == ((32, 2047), (2048, 1))


@on_cpu
def test_a_graph_that_runs_three_times_counts_three_times(strided, inductor):
    layer = torch.compiler.disable(lambda x: x)

    def once(x, w):
        return layer(x @ w)

    def thrice(x, w):
        return [once(x, w) for _ in range(3)]

    run = inductor(thrice, strided((4, 8)), strided((8, 5)))
    assert [each.count for each in auditing.audit_matmuls(run, None, print).matmuls] == [3]


def test_with_no_timing_the_assertion_skips_and_with_no_matmul_it_fails(project):
    project.write(
        test_a="""
import pytest, pytest_padmm, torch

@pytest.mark.parametrize("fn", [torch.mm, torch.add])
def test_regret(fn, strided, inductor):
    run = inductor(fn, strided((5, 5)), strided((5, 5)))
    pytest_padmm.audit_run(run).assert_regret_at_most(1.1)
"""
    )
    result = project.run("-rs")
    result.assert_outcomes(skipped=1, failed=1)
    result.stdout.fnmatch_lines(["*no matmul*", "*cannot tell the regret*"])


@NO_GPU
def test_with_no_gpu_a_model_is_listed_with_estimates(project, capsys):
    project.write(net=MODEL)
    assert main(["audit", "net:make", "--backward", "--report=a.json"]) == 0
    shown = capsys.readouterr().out
    for words in ("addmm 8x16x37 float32 NT", "mm 37x8x16 float32 TN", "not padded, needs_timing"):
        assert words in shown
    assert "estimated for NVIDIA H100" in shown
    assert "measured" not in shown
    assert json.loads((project.path / "a.json").read_text())["others"] == 2


@NO_GPU
def test_names_in_a_table_stay_text_in_each_report(project):
    (project.path / "s.csv").write_text("name,m,k,n,dtype\n<b>```|</b>,512,4096,32001,bf16\n")
    assert main(["audit", "s.csv", "--report=a.md", "--report=a.html"]) == 0
    assert "````text\n" in (project.path / "a.md").read_text()
    shown = browser.opened((project.path / "a.html").as_uri(), project.path / "a.png")
    assert "<td>s.csv:2 &lt;b&gt;" in shown


@NO_GPU
def test_with_no_gpu_a_table_is_ranked_and_no_count_of_tokens_is_advised(project):
    rows = ["few,4099,512,1001,bf16,1", "many,4099,512,1003,bf16,9", "tokens,4099,512,512,bf16,9"]
    (project.path / "s.csv").write_text("\n".join(["name,m,k,n,dtype,count", *rows]))
    assert main(["audit", "s.csv", "--report=a.json"]) == 0
    found = json.loads((project.path / "a.json").read_text())
    assert [each["source"][8:] for each in found["products"]] == ["many", "few", "tokens"]
    assert [each["size"] for each in found["steps"][0]["gains"]] == [1003, 1001]


def test_the_calibration_among_the_projects_baselines_is_used(project, monkeypatch, capsys):
    monkeypatch.setattr("pytest_padmm.launch.baselines_folder", baselines_folder)  # the real one
    (project.path / "pytest.ini").write_text("[pytest]\npadmm_baselines = ours\n")
    (project.path / "s.csv").write_text("m,k,n,dtype\n512,4096,32001,bf16\n")
    rates = calibration_path(project.path / "ours", GPUS["sm_90"].name)
    rates.parent.mkdir(parents=True)
    rates.write_text(json.dumps(msgspec.to_builtins(rates_for(GPUS["sm_90"])) | {"gpu": "our GPU"}))
    assert main(["audit", "s.csv", "--target=sm_90"]) == 0
    assert "estimated for our GPU" in capsys.readouterr().out


def test_a_long_audit_as_markdown_has_its_summary_first(tmp_path):
    layouts = ("contiguous", "transposed")
    rows = tuple(
        AuditedMatmul("mm", (m, 64, 37), "float16", layouts, "net.py:1", "forward", 1, (m, 64, 64))
        for m in range(8, 8008, 8)
    )
    audits.write(tmp_path / "a.md", Findings(1, None, "2.14.1", rows, others=3))
    text = (tmp_path / "a.md").read_text()
    summary, _, table = text.partition("mm 8x64x37")
    assert "1000 misaligned matmuls and 3 others" in summary
    assert "advice: a size of 64 in place of 37" in summary
    assert "[cut]" in table
    assert len(text) < 65_536  # what GitHub takes in a comment


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("nowhere:make", "cannot import nowhere"),
        ("net:absent", "net has no function 'absent'"),
        ("net.py:alone", "must return a model and its inputs, and returned a Linear"),
        ("gone.csv", "gone.csv: [Errno 2]"),
        ("net:make --tokens 8", "--tokens needs hf:"),
        ("net:make --tp 0", "'0' is not a whole number from 1"),
        ("hf:a --backward --decode", "give one"),
        (".", "write hf:."),
        ("a.json --save p.json", "a trace cannot be run again"),
        ("gone.csv --backward", "--backward needs a model"),
        pytest.param("net:make --save p.json", "a plan comes from timings", marks=NO_GPU),
    ],
)
def test_misuse_is_exit_4(words, cause, project, capsys):
    project.write(net=MODEL)
    assert main(["audit", *words.split()]) == 4
    assert cause in capsys.readouterr().err


def test_on_a_gpu_no_right_plan_is_taken_for_wrong(gpu, strided, inductor):
    x, w, bias = (
        strided(size, dtype=torch.bfloat16) for size in [(256, 768), (1001, 768), (1001,)]
    )
    (matmul,) = pytest_padmm.audit_run(inductor(F.linear, x, w, bias)).matmuls
    assert {each.form for each in matmul.tried} >= {"padded", "split", "transposed"}
    assert {each.skipped for each in matmul.tried} == {None}


@pytest.mark.padmm(memory_gb=4)
def test_on_a_gpu_the_plan_wins_back_what_the_audit_says(
    strided, inductor, gpu_benchmark, tmp_path
):
    def head(x, w):
        return F.linear(x, w).amax(1)

    x, w = (strided(size, dtype=torch.bfloat16) for size in [(512, 4096), (32001, 4096)])
    run = inductor(head, x, w, config={"shape_padding": False})
    audit = pytest_padmm.audit_run(run)
    audit.save(tmp_path / "plan.json")
    pinned = inductor(head, x, w, backend=pytest_padmm.pinned(tmp_path / "plan.json"))
    pinned.assert_matches_eager(check_stride=True)
    won = 1 / gpu_benchmark.compare(run, pinned).ratio
    assert math.isclose(won, audit.findings.step.speedup, rel_tol=0.1)
    assert won > 1.2


def test_a_kind_of_matmul_that_is_never_padded_is_listed(inductor, strided):
    sizes = [(2, 64, 1001), (2, 64, 64), (2, 64, 1001)]
    audit = pytest_padmm.audit_run(inductor(torch.baddbmm, *map(strided, sizes)))
    assert [(each.op, each.shape) for each in audit.matmuls] == [("baddbmm", (64, 64, 1001))]
    assert "baddbmm 2 of 64x64x1001" in str(audit)
