"""Split, transposed and template plans, ranges, regions, and compiling ahead of time."""

import json
import os
import re
import subprocess
import sys
import warnings
import zipfile

import pytest
import torch
import torch.nn.functional as F
from conftest import DATA
from plan_files import N, T, backend_fixture, key, matmuls_run  # noqa: F401
from torch import nn

import pytest_padmm
from pytest_padmm import PlanWarning
from pytest_padmm.errors import BaselineError
from pytest_padmm.production.plans import plan_file
from pytest_padmm.rules.plans import SizeRange, Treatment
from pytest_padmm.rules.signature import Signature

pytestmark = pytest.mark.padmm(targets=["cpu"])
FORMS = {
    "split": Treatment((0, 0, 3), "split"),
    "transposed": Treatment((3, 0, 0), "transposed"),
    "template": Treatment((0, 0, 0), form="template"),
}


@pytest.fixture(autouse=True)
def _no_compiled_code():
    torch.compiler.reset()


@pytest.mark.parametrize("form", FORMS)
def test_a_form_keeps_values_and_strides(form, backend, strided, inductor):
    m, n, entries, calls = 5, 37, {}, []
    biases = [(n,), (m, n), (m, 1), (), (1,)]
    kinds = [("mm", None), ("bmm", None), *(("addmm", size) for size in biases)]
    for index, (op, bias) in enumerate(kinds):
        k, layouts = 7 + index, [(N, T), (T, N), (N, N)][index % 3]
        batch = (2,) if op == "bmm" else ()
        entries[key(m, k, n, layouts, *batch)] = FORMS[form]
        sizes = [(bias, None)] if op == "addmm" else []
        sizes += zip([(*batch, m, k), (*batch, k, n)], layouts, strict=True)
        calls.append((op, [strided(size, layout=way, values="exact") for size, way in sizes]))

    def multiply(calls):
        scaled = torch.addmm(*calls[2][1], alpha=2, beta=3)
        return [scaled, *(getattr(torch, op)(*operands) for op, operands in calls)]

    run = inductor(multiply, calls, backend=backend(entries))
    run.assert_matches_eager(check_stride=True, exact=True)
    assert {each.reason for each in run.matmuls} == {"pinned"}
    assert {(each.shape[::2], each.padding) for each in run.matmuls} == {
        "split": {((5, 32), (0, 0, 0)), ((5, 5), (0, 0, 3))},
        "transposed": {((37, 5), (0, 0, 3))},
        "template": {((5, 37), (0, 0, 0))},
    }[form]


@pytest.mark.parametrize("form", FORMS)
def test_users_and_gradients_do_not_see_a_form(form, backend, strided, inductor):
    x, w, v = (
        strided(size, values="exact", requires_grad=True) for size in [(5, 8), (37, 8), (37, 4)]
    )

    def fn(x, w, v):
        y, seen = F.linear(x, w), F.linear(2 * x, w)
        return y.view(-1) * 2, y.relu() @ v, seen.as_strided((4, 6), (6, 1), 3) + 1, seen.t()[1:]

    plan = backend({key(5, 8, 37, (N, T)): FORMS[form], key(37, 5, 8, (T, N)): FORMS[form]})
    run = inductor(fn, x, w, v, backward=True, backend=plan)
    run.assert_matches_eager(check_stride=True, exact=True)
    assert plan.unmatched == []


@pytest.mark.parametrize("trains", [False, True])
def test_what_is_computed_from_a_transposed_matmul_has_the_usual_order(
    trains, backend, strided, inductor
):
    x, w = (strided(size, requires_grad=trains) for size in [(5, 8), (37, 8)])

    def fn(x, w):
        return F.linear(x, w).sin(), F.linear(2 * x, w).cos().as_strided((4, 6), (37, 1)) + 1

    plan = backend({key(5, 8, 37, (N, T)): FORMS["transposed"]})
    inductor(fn, x, w, backward=trains, backend=plan).assert_matches_eager(check_stride=True)


def head(x, w, other):
    return F.linear(F.linear(x, other), w).log_softmax(-1)


@pytest.mark.padmm(targets=["sm_90"])
@pytest.mark.parametrize("form", ["padded", "split", "transposed"])
def test_only_padding_copies_the_weight(form, backend, inductor):
    sizes = [(8, 4096), (32001, 4096), (4096, 4096)]
    operands = [torch.empty(size, dtype=torch.bfloat16, device="meta") for size in sizes]
    entry = Treatment((0, 0, 0 if form == "transposed" else 63), form)
    plan = backend({Signature((8, 4096, 32001), "bfloat16", (N, T)): entry})
    call = inductor(head, *operands, backend=plan).code.call.text
    assert bool(re.search(r"empty_strided_cuda\(\((320\d\d, 4096|4096, 320\d\d)", call)) == (
        form == "padded"
    )
    # The rows that each matmul writes are aligned.
    for result in re.findall(r"extern_kernels\.mm\(.*out=(\w+)", call):
        (stride,) = re.findall(rf"{result} = \w+\(.*?\(\d+, \d+\), \((\d+), 1\)", call)
        assert int(stride) % 8 == 0
    assert call.count("extern_kernels.mm(") == 2 + (form == "split")
    if form == "split":  # both parts write into one result, so that nothing joins them
        assert len(re.findall(r"reinterpret_tensor\(\w+, \(8, \d+\), \(32064, 1\)", call)) == 2


@pytest.mark.padmm(targets=["cuda", "sm_90"])
def test_one_matmul_gets_a_template_in_each_phase(backend, strided, inductor, padmm_target):
    x, w, other = (
        strided(size, dtype=torch.float16, requires_grad=True)
        for size in [(64, 64), (131, 64), (64, 64)]
    )
    entries = {
        Signature((64, 64, 131), "float16", (N, T)): FORMS["template"],
        Signature((64, 131, 64), "float16", (N, N)): FORMS["template"],
    }
    config = {"test_configs.max_mm_configs": 1}
    run = inductor(head, x, w, other, backward=True, backend=backend(entries), config=config)
    templated = [each for each in run.matmuls if any(c.backend != "aten" for c in each.candidates)]
    assert [each.shape for each in templated] == [(64, 64, 131), (64, 131, 64)]
    for code, others in ((run.code.forward, 1), (run.code.backward, 3)):
        code.call.check_count("extern_kernels.mm(", others)
        assert len(re.findall(r"triton_tem_\w+\.run\(", code.call.text)) == 1
    if padmm_target.is_real_gpu:
        run.assert_matches_eager()


@pytest.mark.parametrize("dynamic", [True, False])
def test_an_entry_holds_only_within_its_range(dynamic, backend, padmm_target):
    layer = nn.Linear(8, 9, bias=False).requires_grad_(False)
    entries = {
        key(12, 8, 9, (N, T)): Treatment((0, 0, 3), range=SizeRange("m", 10, 19)),
        key(64, 8, 9, (N, T)): Treatment((0, 0, 7), range=SizeRange("m", 20)),
    }
    plan = backend(entries)
    step = torch.compile(lambda x: layer(x), backend=plan, dynamic=dynamic)
    with warnings.catch_warnings(action="error", category=PlanWarning):
        for rows, n in ((5, 9), (10, 12), (20, 16), (19, 12), (9, 9), (500, 16)):
            x = torch.randn(rows, 8)
            assert matmuls_run(step, x) == [(rows, 8, n)]
            torch.testing.assert_close(step(x), layer(x))


def test_a_plan_with_many_ranges_is_not_compared_with_itself_for_each(backend, monkeypatch):
    """That would take time quadratic in its length."""
    ranges = {m: Treatment((0, 0, 0), range=SizeRange("m", m, m)) for m in range(1, 500)}
    plan, comparisons = backend({key(m, 8, 9): each for m, each in ranges.items()}), []
    monkeypatch.setattr(type(plan), "__eq__", lambda a, b: comparisons.append(a) or a is b)
    torch.compile(torch.mm, backend=plan)(torch.ones(4, 8), torch.ones(8, 9))
    assert plan.unmatched == []
    assert 0 < len(comparisons) < len(ranges)


class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x)[:, :8]


@pytest.mark.parametrize("one_backend", [False, True])
def test_the_blocks_of_a_model_share_code_and_nothing_is_unmatched(one_backend, backend, tmp_path):
    blocks = [Block(8, size, bias=False) for size in [9] * 12 + [11]]
    first = backend({key(4, 8, n, (N, T)): Treatment((0, 0, 16 - n)) for n in (9, 11)})
    backends = [
        first if one_backend else pytest_padmm.pinned(tmp_path / "plan.json") for _ in blocks
    ]
    for block, each in zip(blocks, backends, strict=True):
        block.compile(backend=each, fullgraph=True)
    with warnings.catch_warnings(action="error", category=PlanWarning), torch.no_grad():
        assert matmuls_run(nn.Sequential(*blocks), torch.ones(4, 8)) == [(4, 8, 16)] * 13
    assert [each.unmatched for each in backends] == [[]] * 13


def test_a_plan_from_another_torch_warns(backend):
    with pytest.warns(PlanWarning, match=r"measured with torch 2\.9\.1, and this is 2\."):
        backend({}, version="2.9.1")
    with warnings.catch_warnings(action="error"):
        backend({}, version=".".join(torch.__version__.split(".")[:2]) + ".9+cu999")


def test_with_no_pytest_the_precompile_cache_does_not_bypass_a_plan(backend, tmp_path):
    """Both need a new process, which takes seconds to import torch."""
    backend({key(4, 8, 5): Treatment((0, 0, 3))})
    (tmp_path / "script.py").write_text("""
import sys
sys.modules["pytest"] = sys.modules["_pytest"] = None
import torch, pytest_padmm

def fn(a, b):
    return a @ b

def run(backend):
    torch.compiler.reset()
    call = torch.compile(fn, backend=backend)
    call(torch.ones(4, 8), torch.ones(8, 5))
    with torch.profiler.profile(record_shapes=True) as profile:
        call(torch.ones(4, 8), torch.ones(8, 5))
    print(*(each.input_shapes[1] for each in profile.events() if each.name == "aten::mm"))

run("inductor")
run(pytest_padmm.pinned("plan.json"))
print(pytest_padmm.pinned(sys.argv[1]).unmatched)
""")
    settings = {"TORCH_CACHING_PRECOMPILE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "script.py", DATA / "first_plan.json"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[:-1] == ["[8, 5]", "[8, 8]"], done.stderr
    assert "512x4096x32001 bfloat16 NT" in done.stdout.splitlines()[-1]
    assert "precompile cache would bypass plan.json" in done.stderr


def test_an_exported_program_follows_a_plan_when_it_is_compiled(backend):
    layer, x = nn.Linear(8, 9, bias=False).requires_grad_(False), torch.randn(4, 8)
    program = torch.export.export(layer, (x,))
    plan = backend({key(4, 8, 9, (N, T)): Treatment((0, 0, 7))})
    assert matmuls_run(program.module(), x) == [(4, 8, 9)]
    assert matmuls_run(torch.compile(program.module(), backend=plan), x) == [(4, 8, 16)]


def test_aotinductor_follows_a_plan_within_applied(backend, tmp_path):
    layer, x = nn.Linear(8, 37, bias=False).requires_grad_(False), torch.randn(5, 8)
    plan, file = backend({key(5, 8, 37, (N, T)): FORMS["split"]}), str(tmp_path / "model.pt2")
    with plan.applied():
        torch._inductor.aoti_compile_and_package(
            torch.export.export(layer, (x,)), package_path=file
        )
    loaded = torch._inductor.aoti_load_package(file)
    with zipfile.ZipFile(file) as package:
        (wrapper,) = (name for name in package.namelist() if name.endswith("wrapper.cpp"))
        assert package.read(wrapper).count(b"aoti_torch_cpu_mm_out(") == 2
    assert plan.unmatched == []
    torch.testing.assert_close(loaded(x), layer(x))


def test_an_older_plan_opens_and_is_written_as_it_was(tmp_path):
    plan = plan_file.read(DATA / "first_plan.json")
    assert {(each.form, each.range) for each in plan.treatments.values()} == {("padded", None)}
    plan_file.write(tmp_path / "plan.json", plan_file.of(plan.treatments, plan.gpu, plan.torch))
    files = (tmp_path / "plan.json", DATA / "first_plan.json")
    written, first = (json.loads(each.read_text()) for each in files)
    assert written == first


def pin(m, padding=(0, 0, 3), **more):
    return {"shape": [m, 8, 9], "dtype": "float32", "layouts": [N, T], "padding": padding, **more}


@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ([pin(4, form="folded")], "Invalid enum value 'folded'"),
        ([pin(4, (0, 8, 3), form="split")], "only its N can be padded"),
        ([pin(4, range={"size": "m", "low": 5})], "outside its own range"),
        ([pin(4, (4, 0, 0), range={"size": "m"})], "pads the size that has a range"),
        (
            [pin(4, range={"size": "m", "high": 6}), pin(9, range={"size": "m", "low": 6})],
            "overlap",
        ),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(pins, cause, tmp_path):
    content = {"format": 1, "card": "A GPU", "torch": "2.11.0", "products": pins}
    (tmp_path / "plan.json").write_text(json.dumps(content))
    with pytest.raises(BaselineError, match=cause):
        pytest_padmm.pinned(tmp_path / "plan.json")
