"""Traces of torch.profiler: real ones of the CPU, and the same with a GPU's kernels added."""

import gzip
import json

import browser
import pytest
import torch
from default_baselines import default_baselines  # noqa: F401
from torch import nn
from torch.profiler import profile, record_function, schedule

from pytest_padmm.audit.inputs import trace_file
from pytest_padmm.cli import main

WIDTHS = {1001: 10.0, 2050: 400.0}  # the time that each of its matmuls' kernels is given


def recorded(path, tokens=37, widths=WIDTHS, steps=2, **options):
    layers = [nn.Sequential(nn.Linear(64, n), nn.GELU(), nn.Linear(n, 64)) for n in widths]
    model, x = nn.Sequential(*layers).bfloat16(), torch.randn(tokens, 64).bfloat16()
    options = {"record_shapes": True, "activities": [torch.profiler.ProfilerActivity.CPU]} | options
    with profile(
        schedule=schedule(wait=0, warmup=1, active=steps, repeat=1), **options
    ) as profiler:
        for _ in range(1 + steps):
            with record_function("<b>net</b>"):
                loss = model(x).sum()
            loss.backward()
            profiler.step()
    profiler.export_chrome_trace(str(path))
    return json.loads(path.read_text())


def with_kernels(trace, times, graphed_us=0):
    """Each matmul launches one kernel, in the form that CUPTI's records have."""
    events = trace["traceEvents"]
    matmuls = [each for each in events if each["name"] in ("aten::mm", "aten::addmm")]
    for number, op in enumerate(matmuls, 1):
        sizes = {n for dims in op["args"]["Input Dims"] for n in dims}
        time = next((time for width, time in times.items() if width in sizes), 1.0)
        launch = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 0.001}
        launch |= {"ts": op["ts"] + op["dur"] - 0.01, "args": {"correlation": number}}
        events.append({**op, **launch})
        events.append({**op, **launch, "cat": "kernel", "name": "gemm", "pid": 0, "dur": time})
    events += [{"cat": "kernel", "name": "k", "ts": 0, "dur": graphed_us}] * bool(graphed_us)
    return trace | {"deviceProperties": [{"id": 0, "name": "a made-up GPU"}]}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return json.dumps(recorded(tmp_path_factory.mktemp("trace") / "a.json"))


@pytest.fixture
def audit(tmp_path):
    def run(trace, *flags, name="t.json"):
        content = json.dumps(trace).encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        assert main(["audit", str(tmp_path / name), f"--report={tmp_path}/r.json", *flags]) == 0
        return json.loads((tmp_path / "r.json").read_text())

    return run


@pytest.mark.parametrize("name", ["t.json", "t.pt.trace.json.gz"])
@pytest.mark.parametrize("times", [WIDTHS, {1001: 400.0, 2050: 10.0}])
def test_it_ranks_by_the_traces_own_times(name, times, text, audit):
    found = audit(with_kernels(json.loads(text), times), name=name)
    (step,) = found["steps"]
    slowest = max(times, key=times.get)
    # Two matmuls forward and four backward for each width, but the input needs no gradient.
    assert step["time_us"] == pytest.approx(5 * times[1001] + 6 * times[2050])
    assert (step["basis"], step["device"]) == ("traced", "a made-up GPU")
    assert step["gains"][0]["size"] == slowest
    assert slowest in found["products"][0]["shape"]
    assert 37 not in [each["size"] for each in step["gains"]]
    assert step["remedies"][0]["code"] == "pytest_padmm.align(model)"


def test_a_trace_of_the_cpu_is_ranked_by_its_ops_and_says_so(tmp_path, audit, capsys):
    # So few rows lose next to nothing at 2050, and real times would decide whether it is listed.
    trace = recorded(tmp_path / "a.json", widths=[1001, 2049])
    (step,) = audit(trace)["steps"]
    assert {each["size"] for each in step["gains"]} == {1001, 2049}
    spans = [each["dur"] for each in trace["traceEvents"] if "ProfilerStep" in each["name"]]
    assert 0.2 * sum(spans) < 2 * step["time_us"] <= sum(spans)
    assert "its times are the CPU's" in capsys.readouterr().out


def test_an_odd_count_of_tokens_is_nothing_to_gain(tmp_path, audit, capsys):
    audit(with_kernels(recorded(tmp_path / "a.json", widths=[4304]), {}), "--tp=4")
    whole, shard, *_ = capsys.readouterr().out.split("\n\n")
    assert "nothing to gain" in whole
    assert "width = 4352" in shard


def test_kernels_of_no_op_are_owned_up_to(text, audit, capsys):
    audit(with_kernels(json.loads(text), WIDTHS, graphed_us=4900))
    assert "50% of the time is in kernels whose op has no shapes" in capsys.readouterr().out


def test_a_bare_list_of_events_with_no_strides_is_read(text, audit):
    events = with_kernels(json.loads(text), WIDTHS)["traceEvents"]
    for each in events:
        each.get("args", {}).pop("Input Strides", None)
    assert audit(events)["steps"][0]["gains"][0]["size"] == 2050


def test_the_page_opens_with_the_answer_and_names_stay_text(text, audit, tmp_path):
    audit(with_kernels(json.loads(text), WIDTHS), f"--report={tmp_path}/r.html")
    shown = browser.opened((tmp_path / "r.html").as_uri(), tmp_path / "r.png")
    parts = [
        "2.45 ms",
        "to gain",
        "pytest_padmm.align(model)",
        'class="chart"',
        "<i style",
        "<table>",
    ]
    assert sorted(parts, key=shown.index) == parts
    assert "&lt;b&gt;net&lt;/b&gt;: addmm 37x64x2050" in shown


def refusal(path, capsys, *flags):
    assert main(["audit", str(path), *flags]) == 4
    (line,) = (each for each in capsys.readouterr().err.splitlines() if "padmm" in each)
    return line


def test_a_trace_without_shapes_gets_the_setting(tmp_path, capsys):
    recorded(tmp_path / "a.json", record_shapes=False)
    assert "record_shapes=True" in refusal(tmp_path / "a.json", capsys)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"traceEvents": [{"name": "a', "is cut short"),
        ("a.json", b'{"model_type": "llama"}', "no trace of torch.profiler"),
        ("a.json.gz", b"{}", "Not a gzipped file"),
        ("a.json.gz", gzip.compress(b" " * 99)[:-9], "ended before"),
        ("a.json", b" " * (1 << 20 | 1), "over 1 MiB, which is the limit"),
        ("a.json.gz", gzip.compress(b" " * (1 << 20 | 1)), "over 1 MiB unpacked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(name, content, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(trace_file, "MAX_BYTES", 1 << 20)
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name, capsys)
